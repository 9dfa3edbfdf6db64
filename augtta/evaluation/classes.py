"""Where a model that release 0.2.0 pickled whole looks for the class of its head."""

from augtta.models.classes import Head as Head
