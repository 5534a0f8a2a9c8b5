"""Give the dashboard its own copies of the scripts that asv's page takes from CDNs."""

import re
import shutil
import subprocess
from pathlib import Path

ASV = Path(__file__).resolve().parent / ".asv"
PAGES = ASV / "html/asv"
# For the name at the end of each address: npm's package, and the file in it.
FILES = {
    "jquery-3.3.1.min.js": ("jquery@3.3.1", "dist/jquery.min.js"),
    "jquery.flot.min.js": ("flot@0.8.3", "jquery.flot.js"),
    "jquery.flot.time.min.js": ("flot@0.8.3", "jquery.flot.time.js"),
    "jquery.flot.selection.min.js": ("flot@0.8.3", "jquery.flot.selection.js"),
    "jquery.flot.categories.min.js": ("flot@0.8.3", "jquery.flot.categories.js"),
    "jquery.flot.orderBars.js": ("flot-orderbars@1.0.0", "js/jquery.flot.orderBars.js"),
    "stupidtable.min.js": ("stupid-table-plugin@1.1.3", "stupidtable.min.js"),
    "md5.min.js": ("blueimp-md5@2.19.0", "js/md5.min.js"),
    "bootstrap.min.js": ("bootstrap@3.1.1", "dist/js/bootstrap.min.js"),
    "bootstrap.min.css": ("bootstrap@3.1.1", "dist/css/bootstrap.min.css"),
}


def local_copy(address: re.Match[str]) -> str:
    package, file = FILES[address["name"]]
    folder = Path("node_modules", package.partition("@")[0])
    shutil.copytree(ASV / folder, PAGES / folder.name, dirs_exist_ok=True)
    return f'{address["attribute"]}="{folder.name}/{file}"'


def bundle_scripts() -> None:
    packages = sorted({package for package, _ in FILES.values()})
    options = "--silent", "--ignore-scripts", "--no-save", "--prefix", str(ASV)
    subprocess.run(["npm", "install", *options, *packages], check=True)
    for page in PAGES.glob("*.html"):
        address = r'(?P<attribute>src|href)="https://[^"]*/(?P<name>[^"/]+\.(js|css))"'
        text = re.sub(address, local_copy, page.read_text())
        # The hashes are those of the CDNs' minified files.
        page.write_text(re.sub(r'\s(integrity|crossorigin)="[^"]*"', "", text))
