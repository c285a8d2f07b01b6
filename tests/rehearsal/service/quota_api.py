"""Service Quotas, for Deadline Cloud's quotas."""

from tests.rehearsal.shapes import ServiceError

# The name that the stand-in enforces each by, if it does, and its default in a new account.
QUOTAS = {
    "L-5D6BA491": ("on-demand GPUs", 0),
    "L-2CCF07BF": ("spot GPUs", 0),
    "L-2DEF7E07": ("farms", 2),
    "L-55A8E463": ("fleets", 5),
    "L-3ED8FD3C": (None, 50),
    "L-F4A135EC": (None, 50),
    "L-B65B621C": (None, 50),
    "L-711C7611": (None, 1),
    "L-49CA2379": (None, 4),
}


class QuotaApi:
    def __init__(self, state):
        self.state = state

    def get_service_quota(self, request):
        """Only some quotas have an applied value. For the others, callers must ask the default."""
        name, _ = _quota(request)
        if name is None:
            raise ServiceError("NoSuchResourceException", "The quota has no applied value.")
        return {"Quota": request | {"Value": self.state.quotas[name]}}

    def get_aws_default_service_quota(self, request):
        return {"Quota": request | {"Value": _quota(request)[1]}}


def _quota(request):
    if request["ServiceCode"] != "deadline" or request["QuotaCode"] not in QUOTAS:
        raise ServiceError("NoSuchResourceException", "There is no such quota.")
    return QUOTAS[request["QuotaCode"]]
