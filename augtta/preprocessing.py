"""Where a model that release 0.2.0 pickled whole looks for the class of its test transform."""

from augtta.models.preprocessing import Preprocessing as Preprocessing
