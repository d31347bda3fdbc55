"""A comma or a point that may group digits is refused, and never read as something else."""

import pytest

import jars
from jars.cli import flags


@pytest.fixture(params=["flag", "file"])
def read(request, tmp_path):
    def setting(name, typed):
        (file := tmp_path / "mine.yaml").write_text(f"task: gym:Any-v0\n{name}: {typed}\n")
        arguments = [file] if request.param == "file" else ["gym:Any-v0", f"--{name}={typed}"]
        return getattr(flags.read([*arguments, "--policy", "mlp"]).config, name)

    return setting


@pytest.mark.parametrize(
    ("name", "typed", "cause"),
    [
        ("policy_options", "{hidden: [1,024]}", "1,024 is ambiguous"),
        ("policy_options", "{hidden: [64,1,536]}", "1,536 is ambiguous"),
        ("policy_options", "{hidden: 1,024}", "1,024 is ambiguous"),
        ("task_options", "{a: [1,000]}", "1,000 is ambiguous"),
        ("task_options", "{a: [12,500, 3]}", "12,500 is ambiguous"),
        ("task_options", "{a: [0,5, 1,5]}", "0,5 is ambiguous"),
        ("task_options", "{a: {b: -0,5, c: 1}}", "-0,5 is ambiguous"),
        ("task_options", "{a:0.5}", "a space after its colon"),
        ("randomize", "{mass: [0,05]}", "0,05 is ambiguous"),
        ("step_size", "0,5", "no comma"),
        ("iterations", "1,000", "no comma"),
        ("iterations", "10.000", "as 10 or 10000"),
        ("seeds", "1,000", "separator of thousands"),
    ],
)
def test_an_ambiguous_number_is_refused(read, name, typed, cause):
    with pytest.raises(jars.JarsError, match=cause):
        read(name, typed)


def test_an_option_on_a_line_of_its_own_is_not_taken_for_text(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("task: gym:Any-v0\ntask_options:\n  weight: 0,5\n")
    with pytest.raises(jars.JarsError, match=r"mine\.yaml:2: 0,5 is ambiguous"):
        flags.read([file])


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("[64,128]", (64, 128)),
        ("[256,256]", (256, 256)),
        ("[1, 024]", (1, 24)),
        ("[0,100]", (0, 100)),
        ("[0,0.05,-1]", (0, 0.05, -1)),
        ("[[0,1], [2,3]]", ((0, 1), (2, 3))),
        ("'1,000'", "1,000"),
        ("12345678901234567891", 12345678901234567891),
    ],
)
def test_what_is_plain_is_read(read, typed, value):
    assert read("task_options", f"{{a: {typed},b: 1}}") == {"a": value, "b": 1}
