from benchmarks.experiments.live import W, play


def test_results_through_the_api_equal_a_recount_though_a_worker_is_killed(shop, tmp_path):
    found = play(shop, tmp_path, users=1500, periods=10, trainer=False)
    assert found["figures that differ"] == 0
    assert found["rows recounted"] >= W
    assert found["sign-ins"] > 20
    assert found["low"] < found["true lift"] < found["high"]
