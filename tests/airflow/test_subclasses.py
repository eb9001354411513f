"""Operators that users derived from those of the first release. No scheduler is needed."""

from tests.support.leases import ONE_WORKER


async def test_a_delete_operators_overrides_are_called_as_they_were(bare_run):
    from airflow.sdk import DAG

    import tpuflow as tf

    calls = []

    class Delete(tf.TpuDeleteOperator):
        def load(self, context, ledger):
            plan, journal = self.plan_task.plan_for_cleanup(context)
            ledger.start(plan, journal, self.plan_task.hook.arguments)
            return super().load(context, ledger)

        async def begin(self, lease):
            calls.append("begin")
            await super().begin(lease)

        def finish(self, ledger, plan, progress):
            calls.append(ledger.task_id)
            super().finish(ledger, plan, progress)

        def skip_if_branched_around(self, ledger):
            calls.append("branch")
            super().skip_if_branched_around(ledger)

    with DAG("d"):
        delete = tf.TpuPlanOperator(task_id="plan", tpu=ONE_WORKER) >> Delete(
            task_id="delete", deferrable=False
        )
    assert await bare_run.execute(delete) == "failed"
    assert calls == ["begin", "plan", "branch"]


async def test_a_task_defers_through_defer_to_and_a_plan_resumes_through_execute(bare_run, bench):
    from airflow.sdk import DAG

    import tpuflow as tf

    calls = []

    class Plan(tf.TpuPlanOperator):
        def execute(self, context):
            super().execute(context)
            calls.append("planned")

    class Job(tf.TpuJobSensor):
        def say(self, text):
            calls.extend(["output"] * text.endswith("last words"))

        def defer_to(self, trigger, event):
            calls.append(event["at"])
            super().defer_to(trigger, event)

    with DAG("d"):
        plan, job = Plan(task_id="plan", tpu=ONE_WORKER), Job(task_id="job", command="sleep 999")
        plan >> job
    bench.control.hold("PROVISIONING")
    assert await bare_run.execute(plan, event="now") == "success"
    assert await bare_run.execute(job, event={"at": 0, "output": "last words"}) == "deferred"
    assert calls == ["planned", "output", 0]


async def test_a_subclass_may_have_a_property_for_its_links(bare_run):
    from airflow.sdk import DAG

    import tpuflow as tf

    class Create(tf.TpuCreateQueuedResourceOperator):
        @property
        def operator_extra_links(self):
            return ()

    with DAG("d"):
        plan = tf.TpuPlanOperator(task_id="plan", tpu=ONE_WORKER)
        create = plan >> Create(task_id="create", deferrable=False)
    assert [await bare_run.execute(task) for task in (plan, create)] == ["success", "success"]
