"""The shipped Airflow DAG `jax_nightly`, under another id and with only its `tpu` changed."""

from pathlib import Path

source = Path(__file__).with_name("jax_nightly.py").read_text()
for old, new in {'"v6e-16"': '"tpu7x-16"', '"jax_nightly"': '"jax_on_tpu7x"'}.items():
    assert source.count(old) == 1, old
    source = source.replace(old, new)
exec(compile(source, __file__, "exec"))
