import pytest
from conftest import doc_samples


@pytest.mark.filterwarnings("error::gvi.GviWarning")
def test_the_samples_run_in_order_with_no_warning():
    names = {}
    for sample in doc_samples():
        exec(sample, names)
    assert names["coverage"] == pytest.approx(0.9, abs=0.07)
