"""What an instance type offers for batch transform: its cores, its price and the account's quota.

A price or a quota is advice, so it is None wherever it cannot be read, whatever the error: moto,
for one, raises NotImplementedError.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from sparsewire.aws.calls import list_items

logger = logging.getLogger(__name__)

# The Price List API is in few regions of each partition, and GovCloud has none.
_PRICING_REGIONS = {
    "cn-": "cn-northwest-1",
    "eusc-": "eusc-de-east-1",
    "eu-isoe-": "eu-isoe-west-1",
    "us-iso-": "us-iso-east-1",
    "us-isob-": "us-isob-east-1",
    "us-isof-": "us-isof-south-1",
    "us-gov-": None,
    "": "us-east-1",
}


class Price(NamedTuple):
    per_hour: float
    currency: str


def count_cpus(instance_type: str) -> int:
    """AWS's sizes double from `large`, which has 2; an `xlarge` has 4."""
    size = re.fullmatch(r"ml\.[\w-]+\.(\d*)xlarge", str(instance_type))
    return 4 * int(size[1] or 1) if size else 2


def fetch_price(instance_type: str, region: str) -> Price | None:
    home = next(home for start, home in _PRICING_REGIONS.items() if region.startswith(start))
    if home is None:
        return None
    terms = {"regionCode": region, "instanceName": instance_type}
    filters = [{"Type": "TERM_MATCH", "Field": name, "Value": terms[name]} for name in terms]
    request: dict[str, Any] = {"ServiceCode": "AmazonSageMaker", "Filters": filters}
    try:
        return find_price(list_items("pricing", "get_products", home, brief=True, **request))
    except Exception as error:
        logger.debug("The price could not be read: %s", error)
        return None


def find_price(products: Iterable[str]) -> Price | None:
    """Among an instance type's products, which include training and hosting."""
    for product in map(json.loads, products):
        if "Tsform:" in product["product"]["attributes"].get("usagetype", ""):
            for term in product.get("terms", {}).get("OnDemand", {}).values():
                for dimension in term["priceDimensions"].values():
                    for currency, amount in dimension["pricePerUnit"].items():
                        if float(amount):  # else a free tier
                            return Price(float(amount), currency)
    return None


def fetch_quota(instance_type: str, region: str) -> int | None:
    """How many such instances the account's transform jobs may have at once."""
    # A quota's code cannot be told from its name, so the list is searched.
    request: dict[str, Any] = {"ServiceCode": "sagemaker", "MaxResults": 100}
    quotas = list_items("service-quotas", "list_service_quotas", region, brief=True, **request)
    name = f"{instance_type} for transform job usage"
    try:
        return next((int(quota["Value"]) for quota in quotas if quota["QuotaName"] == name), None)
    except Exception as error:
        logger.debug("The quota could not be read: %s", error)
        return None
