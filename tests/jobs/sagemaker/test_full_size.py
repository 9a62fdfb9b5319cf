import numpy as np
import pytest
from sklearn.svm import LinearSVC

import sparsewire as sw
from sparsewire import workload

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def full_size():
    X = workload.bag_of_words()
    return X, LinearSVC().fit(X[:2000], np.arange(2000) % 3)


@pytest.mark.parametrize(
    "wire_format", ["recordio", pytest.param("tfrecord", marks=pytest.mark.full)]
)
def test_the_full_size_matrix_on_four_instances(service, full_size, wire_format):
    X, model = full_size
    ids = [f"doc-{number}" for number in np.random.default_rng(0).permutation(X.shape[0])]
    service.server_per_instance = True
    on = service.target(instance_count=4)
    result = sw.transform(model, X, ids=ids, wire_format=wire_format, on=on)

    expected = model.predict(X)
    assert X.shape == (252_772, 185_128) and len(set(expected)) == 3
    np.testing.assert_array_equal(result.values, expected, strict=True)
    assert result.ids.tolist() == ids
    assert service.jobs[0]["TransformResources"]["InstanceCount"] == 4
