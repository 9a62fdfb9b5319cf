"""Replies that the services document and moto never gives, from botocore's own stubber."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from botocore.exceptions import EndpointConnectionError
from botocore.stub import ANY, Stubber

import sparsewire as sw
from sparsewire import storage
from sparsewire.aws import calls, checks, defaults, instances
from sparsewire.aws.logs import JobLog
from sparsewire.jobs.sagemaker.search import find_folder
from support.faults import faulty_proxy

pytestmark = pytest.mark.usefixtures("aws")


@pytest.fixture
def stub():
    """Gives a service's stubber, which checks requests and replies against the API's model."""
    stubbers = []
    with ExitStack() as stack:

        def stub(service, region=None, brief=False):
            client = storage.aws.client(service, region, brief=brief)
            stubbers.append(stack.enter_context(Stubber(client)))
            return stubbers[-1]

        yield stub
        for stubber in stubbers:
            stubber.assert_no_pending_responses()


def add_log(stub, streams):
    """Each stream is its pages, from the last to the first."""
    logs = stub("logs", "us-east-1")
    names = [{"logStreamName": f"job/{name}"} for name in streams]
    logs.add_response("describe_log_streams", {"logStreams": names})
    for when, pages in enumerate(filter(None, streams.values())):
        for number, lines in enumerate([*pages, []]):
            events = [{"timestamp": when, "message": line} for line in lines]
            token = f"b/{min(number, len(pages) - 1)}"
            logs.add_response("get_log_events", {"events": events, "nextBackwardToken": token})


def test_a_start_up_failure_is_found_behind_empty_pages_and_in_any_stream(stub):
    pings = ["GET /ping 502"] * 40
    failed = [[], [], pings, [], ["Loading", "Error: no memory"]]
    add_log(stub, {"i-0": [["Serving"]], "i-0/data-log": None, "i-1": failed, "i-2": None})
    assert JobLog("job", "us-east-1").read_container_tail()[:2] == ["Loading", "Error: no memory"]


def test_without_an_error_of_ours_the_last_container_to_speak_is_shown(stub):
    add_log(stub, {"i-0": [["Serving"]], "i-1": [[], ["Killed"]], "i-2": [[]]})
    assert JobLog("job", "us-east-1").read_container_tail() == ["Killed"]


def test_a_mistyped_name_costs_a_few_calls(stub):
    stub("sagemaker").add_client_error(
        "describe_transform_job", "ValidationException", "Could not find requested job"
    )
    listing = stub("sagemaker", brief=True)
    for page in range(5):
        request = {"NameContains": "typo-", "MaxResults": 100, "SortBy": ANY, "SortOrder": ANY}
        request |= {"NextToken": ANY} if page else {}
        reply = {"TransformJobSummaries": [], "NextToken": f"page {page}"}
        listing.add_response("list_transform_jobs", reply, request)
    assert find_folder("typo") is None
    assert find_folder("no_such_name") is None


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that botocore would have slept."""
    taken = []
    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=taken.append))
    return taken


@pytest.fixture
def iam(aws, monkeypatch):
    with faulty_proxy(aws) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL_IAM", proxy.url)
        yield proxy


def test_throttling_is_outlasted_again_and_again(iam, pauses):
    for _ in range(2):
        iam.inject((400, "Throttling"), times=30)
        assert calls.call("iam", "list_roles")["Roles"] == []
        iam.inject((400, "Throttling"), times=30)
        assert list(calls.list_items("iam", "list_roles", None)) == []
    assert len(pauses) == 120


@pytest.mark.parametrize(("brief", "least", "most"), [(False, 180, 440), (True, 3, 7)])
def test_throttling_has_an_end(iam, pauses, brief, least, most):
    iam.inject((400, "Throttling"), times=None)
    with pytest.raises(sw.JobError, match=r"Injected.*Try again later"):
        calls.call("iam", "list_roles", brief=brief)
    assert least <= sum(pauses) <= most


def test_no_network_is_not_waited_for_as_long(pauses, monkeypatch):
    def offline(_, request):
        raise EndpointConnectionError(endpoint_url=request.url)

    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", offline)
    with pytest.raises(sw.JobError, match="could not be called"):
        calls.call("iam", "list_roles")
    assert len(pauses) == storage.aws.ATTEMPTS - 1


def test_expired_credentials_are_named_at_every_first_call(stub):
    s3 = stub("s3")
    s3.add_client_error("head_bucket", "400", "Bad Request")
    for _ in range(2):
        s3.add_client_error("list_objects_v2", "ExpiredToken")
    stub("iam").add_client_error("get_role", "ExpiredToken")
    stub("sagemaker").add_client_error("describe_transform_job", "ExpiredTokenException")
    for attempt in (
        lambda: checks.check_bucket("bucket", "us-east-1"),
        lambda: defaults.default_workspace(None),
        lambda: defaults.find_role_arn("Scorer", None),
        lambda: find_folder("scores"),
    ):
        with pytest.raises(sw.JobError, match="credentials have expired"):
            attempt()


def test_two_first_jobs_may_both_make_the_default_bucket(stub):
    s3 = stub("s3")
    s3.add_client_error("head_bucket", "404", http_status_code=404)
    s3.add_client_error("create_bucket", "BucketAlreadyOwnedByYou", http_status_code=409)
    defaults.make_default_bucket("s3://bucket/sparsewire/")


def product(usage, currency, amount):
    dimensions = {"A.B.C": {"unit": "Hrs", "pricePerUnit": {currency: amount}}}
    terms = {"OnDemand": {"A.B": {"priceDimensions": dimensions}}}
    return json.dumps({"product": {"attributes": {"usagetype": usage}}, "terms": terms})


@pytest.mark.parametrize(
    ("region", "home", "currency"),
    [("eu-west-1", "us-east-1", "USD"), ("cn-north-1", "cn-northwest-1", "CNY")],
)
def test_the_price_is_that_of_batch_transform(stub, region, home, currency):
    pricing = stub("pricing", home, brief=True)
    filters = [
        {"Type": "TERM_MATCH", "Field": "regionCode", "Value": region},
        {"Type": "TERM_MATCH", "Field": "instanceName", "Value": "ml.m5.xlarge"},
    ]
    pricing.add_response(
        "get_products",
        {"PriceList": [product("EU-Host:ml.m5.xlarge", currency, "9.0")], "NextToken": "more"},
        {"ServiceCode": "AmazonSageMaker", "Filters": filters},
    )
    ours = product("EU-Tsform:ml.m5.xlarge", currency, "0.2570000000")
    pricing.add_response("get_products", {"PriceList": [ours]})
    assert instances.fetch_price("ml.m5.xlarge", region) == (0.257, currency)
    pricing.add_client_error("get_products", "AccessDeniedException")
    assert instances.fetch_price("ml.m5.xlarge", region) is None


def test_the_quota_is_that_of_batch_transform(stub):
    quotas = stub("service-quotas", "us-east-1", brief=True)
    for use, value in [("training job", 30.0), ("transform job", 0.0)]:
        quota = {"QuotaName": f"ml.m5.xlarge for {use} usage", "Value": value}
        quotas.add_response("list_service_quotas", {"Quotas": [quota], "NextToken": "more"})
    assert instances.fetch_quota("ml.m5.xlarge", "us-east-1") == 0
    quotas.add_client_error("list_service_quotas", "AccessDeniedException")
    assert instances.fetch_quota("ml.m5.xlarge", "us-east-1") is None


def test_cpus():
    cpus = {"m5.large": 2, "m5.xlarge": 4, "c5.9xlarge": 36, "m5.24xlarge": 96}
    assert cpus == {name: instances.count_cpus(f"ml.{name}") for name in cpus}
