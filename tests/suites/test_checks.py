"""What a worker or Airflow would refuse is refused when the suite is read."""

import pytest

TEST = "tests:\n- {name: a, run: a, tpu: {accelerator: v6e-8, zones: us-east5-b}}\n"
LIMIT = 128 * 1024


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (f"name: s\ntags:\n- a\n- {'t' * 101}", "4: tags[1]: has 101 characters"),
        ('name: s\ntags: "a\\0"', "2: tags: holds a NUL"),
        ('name: s\ndescription: "a\\0"', "2: description: holds a NUL"),
        ("name: a..b", "1: name: has two dots"),
        (f"name: {'n' * 201}", "1: name: "),
        ("name: s\nstart_date: 0001-01-01", "2: start_date: 0001-01-01 is out of range."),
    ],
    ids=range(6),
)
def test_what_airflow_would_refuse(refusal, head, message):
    assert refusal(f"{head}\n{TEST}").startswith(message)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (f"env: {{A: {'x' * (LIMIT - 2)}}}", "7: env.A: is longer than the 128 KB"),
        (f"env: {{A: {'é' * (LIMIT // 2)}}}", "7: env.A: is longer than the 128 KB"),
        (f"env: {{A: {'x' * (LIMIT - 8)}}}\n  image: a", "7: env.A: is longer than the 128 KB"),
        (f"env: {{A: &a {'x' * 100_000}, {', '.join(f'B{n}: *a' for n in range(21))}}}", "2 MB"),
        (f"docker_args: [{'x' * LIMIT}]\n  image: a", "7: docker_args: has an argument over"),
        (f"vllm: {{model: m, server_args: [{'x' * LIMIT}]}}", "7: vllm.server_args: has an"),
        (f"metrics: {{{'m' * 201}: {{}}}}", "more than 200 characters"),
        ("metrics: {'': {}}", "without a name"),
        (f"reports: {{format: lm-eval, path: a, dimensions: {{n: {'x' * 201}}}}}", "over 200"),
        ("reports: {format: lm-eval, path: /tmp/r.json}", "7: reports.path: must name a file"),
        ("reports: {format: lm-eval, path: ../r.json}", "7: reports.path: must name a file"),
        ("reports: {format: lm-eval, path: ''}", "7: reports.path: must name a file"),
        ("reports: {format: lm-eval, path: $TPUFLOW_OUTPUT/r.json}", "Did you mean 'r.json'?"),
        ("reports: {format: lm-eval, path: r-$TPUFLOW_DATE.json}", "cannot hold a variable"),
        ("reports: {format: lm-eval, path: '**.json'}", "only as a whole part"),
        ("reports: {format: lm-eval, path: 'r-{a,b}.json'}", "a shell's braces"),
        ("stall: {timeout: 1m, heartbeat: ckpt/*}", "7: stall.heartbeat: must name one file"),
        ("stall: {timeout: 1m, heartbeat: $TPUFLOW_OUPUT/a}", "Did you mean 'TPUFLOW_OUTPUT'?"),
        ("stall: {timeout: 1m, heartbeat: /tmp/a}\n  image: a", "is in the container"),
        ("stall: {timeout: 1m, heartbeat: $D/a}\n  image: a\n  env: {D: d}", "on the host"),
    ],
    ids=range(20),
)
def test_what_could_never_work_on_a_worker(refusal, fields, message):
    assert message in refusal(f"- name: a\n  {fields}\n")


def test_what_just_fits_loads(load):
    suite = load(f"""
        name: v1.2
        tags: {"t" * 100}
        defaults: {{run: a, tpu: {{accelerator: v6e-8, zones: us-east5-b}}}}
        tests:
          - name: llama-3.1-8b
            env: {{A: {"x" * (LIMIT - 3)}, D: d}}
            reports: {{format: lm-eval, path: '**/r*.json'}}
            stall: {{timeout: 1m, heartbeat: /tmp/$D/$TPUFLOW_WORKER}}
          - name: qwen2.5
            image: a
            stall: {{timeout: 1m, heartbeat: $TPUFLOW_OUTPUT/beat}}
            matrix: [{{model: Qwen/Qwen2.5-7B}}, {{name: v0.1, model: m}}]
    """)
    # Names that a matrix makes key the history, so they keep their dashes.
    names = ["llama-3.1-8b", "qwen2.5-qwen2-5-7b", "qwen2.5-v0.1"]
    assert [test.name for test in suite.tests] == names
