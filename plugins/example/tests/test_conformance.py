import bench


def test_method_and_task_pass_conformance_checks():
    assert bench.check("diffusion", "interlace")
