"""Any tensor with a row for each image. It is averaged as it is."""

from typing import ClassVar

from augtta.tasks.vectors import VectorTask


class Regression(VectorTask):
    links: ClassVar = {"auto": "none", "none": "none"}
