from .domains import Domain

class Formula:
    @property
    def domains(self) -> tuple[Domain | None, ...]: ...
