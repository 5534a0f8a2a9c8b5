"""Learn word vectors from a text file, and write them in one of word2vec's formats.

The file has a sentence on each line, and white space between its words. Without a file, this reads
the documentation that is bundled with Python.
"""

import argparse
import re
from pydoc_data.topics import topics

from lossext.models import Word2Vec


def bundled_text() -> list[list[str]]:
    """Its distinct paragraphs, in lower case and without punctuation."""
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    return [re.findall(r"\w+", paragraph.lower()) for paragraph in paragraphs]


def demonstrate() -> Word2Vec:
    model = Word2Vec(width=64, epochs=20).fit(bundled_text())  # a short text needs more epochs
    for word in ("integer", "exception", "left"):
        print(f"  nearest to {word!r}:", ", ".join(near for near, _ in model.nearest(word, k=4)))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?")
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--output", default="vectors.txt")
    parser.add_argument("--binary", action="store_true")
    args = parser.parse_args()
    try:
        model = Word2Vec(epochs=args.epochs).fit(args.text or bundled_text(), args.encoding)
        model.save(args.output, args.binary)
    except (OSError, LookupError, ValueError) as error:
        raise SystemExit(error) from None
    print(f"Wrote {len(model.vocabulary)} vectors to {args.output}")


if __name__ == "__main__":
    main()
