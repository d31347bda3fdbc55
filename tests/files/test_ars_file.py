import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import jars


def write(path, *items, protocol=None):
    content = np.empty(len(items), object)
    for index, item in enumerate(items):
        content[index] = item
    if protocol is None:
        np.savez(path, content)
        return path
    with zipfile.ZipFile(path, "w") as file, file.open("arr_0.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(content))
        pickle.dump(content, member, protocol)
    return path


@pytest.fixture
def published():
    if not os.environ.get("JARS_ARS_POLICIES"):
        pytest.skip("JARS_ARS_POLICIES does not name the ARS authors' trained_policies folder")
    return Path(os.environ["JARS_ARS_POLICIES"])


@pytest.mark.parametrize("protocol", [2, 3, None])
def test_the_action_is_unclipped_and_constant_inputs_are_zeroed(tmp_path, protocol):
    weights = np.asfortranarray([[1.0, 2.0, 3.0], [-4.0, 5.0, 6.0]])
    mean, std = np.array([1.0, 0.0, 7.0], ">f4"), np.array([0.5, 1e-8, np.inf])
    act = jars.load(write(tmp_path / "a.npz", weights, mean, std, protocol=protocol))
    np.testing.assert_array_equal(act(np.array([3.0, 9.0, 9.0])), [4.0, -16.0])


def test_a_policy_without_a_filter_has_bare_numbers(tmp_path):
    act = jars.load(write(tmp_path / "a.npz", np.eye(2), 0, np.float64(2)))
    np.testing.assert_array_equal(act(np.array([3.0, 9.0])), [1.5, 4.5])


def test_other_content_is_refused_by_name_and_never_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for items, expected in [
        ((Trap(), 0, 1), r"asks for '\w+.mkdir'"),
        ((np.load, 0, 1), r"asks for 'numpy[\w.]*load'"),
        (({"weights": 1}, 0, 1), "holds a dict"),
        ((np.array([["a"]]), 0, 1), "of type '<U1'"),
        ((np.array([[None]]), 0, 1), r"of type '\|O8'"),
        ((np.eye(2), 0), r"holds \[M, mean, std\]"),
        ((np.eye(2), np.zeros(3), 1), r"the shapes \(2, 2\), \(3,\) and \(\)"),
    ]:
        with pytest.raises(jars.JarsError, match=expected):
            jars.load(write(tmp_path / "a.npz", *items))
    assert not (tmp_path / "made").exists()


def test_the_published_files_load_as_numpy_loads_them(published):
    files = sorted(published.glob("*-v1/**/*.npz"))
    assert len(files) >= 6
    for file in files:
        weights, mean, std = np.load(file, allow_pickle=True)["arr_0"]
        actor = jars.load(file)
        np.testing.assert_array_equal(actor.params["weights"], np.float32(weights))
        np.testing.assert_array_equal(actor.scaling.mean, np.float32(mean))
        np.testing.assert_array_equal(actor.scaling.scale, np.float32(np.where(std < 1.1e-7, 0, 1 / std)))


def test_a_published_policy_scores_as_it_did(published, jars_command):
    file = published / "Swimmer-v1" / "lin_policy_plus.npz"
    result = jars_command(
        "eval", file, "--task", "Swimmer-v1", "--physics", "mujoco", "--episodes", 2, "--json"
    )
    assert json.loads(result.out)["mean_return"] == pytest.approx(354, rel=0.03)


def test_a_policy_of_the_wrong_size_gets_both_sizes_and_the_tasks_that_it_fits(tmp_path, jars_command):
    file = write(tmp_path / "a.npz", np.zeros((6, 17)), 0, 1)
    fits = "it fits halfcheetah, walker2d, halfcheetah-v4, walker2d-v4, halfcheetah-v1, walker2d-v1\n"
    message = jars_command("eval", file, "--task", "hopper-v1", "--physics", "mujoco", status=2).err
    assert message.endswith(
        f"17 observations and 6 actions, and hopper-v1 has 11 observations and 3 actions; {fits}"
    )
    assert jars_command("eval", file, status=2).err.endswith(f"so give --task; {fits}")
