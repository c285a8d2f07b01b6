"""The two stacks, composed from cuda_farm.constructs.

The constructs' modules can also be imported from here, as in `from stacks.fleet import Fleet`.
"""

from cuda_farm.compat.imports import offer_constructs_in

offer_constructs_in(__name__)
