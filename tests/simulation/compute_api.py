"""Compute Engine, in place of the HTTP call of the client that `ComputeBackend` uses."""

import re
from functools import partial

from google.rpc import code_pb2 as code

from tests.simulation.compute_tpus import HOST, LoneVm, Part, Slice
from tests.simulation.errors import error
from tests.simulation.scenario import PROJECT, SETTINGS
from tpuflow.cloud.compute import Compute

DONE = {"status": "DONE"}


def _not_found():
    return error(code.NOT_FOUND, "The resource was not found")


def _as_member(vm):
    return {"id": vm["id"], "instance": vm["selfLink"], "instanceStatus": vm["status"]}


class SimulatedCompute(Compute):
    def __init__(self, cloud):
        self.cloud, self._settings = cloud, SETTINGS
        #: The VM that each insert is about. None for a group, whose insert is done at once.
        self.operations = {}

    async def call(self, verb, path, body=None, **query):
        _, _, scope, *rest = path.split("/")
        if verb == "GET" and scope == "aggregated":
            return {"items": self._list(rest[0], "-")}
        if verb == "GET" or path.endswith("/listManagedInstances"):
            self.cloud.admit("compute", "reads")
            return self._get(path, query, *rest)
        if verb == "DELETE":
            return await self.cloud.write("compute", "delete", partial(self._delete, path, *rest))
        if path.endswith("/setMetadata"):
            return await self.cloud.write(
                "compute", "update", partial(self._set_keys, body, *rest[:3:2])
            )
        return await self.cloud.write("compute", "create", partial(self.insert, path, body))

    def _list(self, collection, zone):
        if collection == "instances":
            return [vm for _, vms in self.cloud.listed("compute", zone) for vm in vms]
        if collection == "instanceGroupManagers":
            return [group for group, _ in self.cloud.listed("compute", zone) if group]
        return [part.body for part in self.cloud.listed_parts() if collection in part.path]

    def _in(self, zone):
        return [t for t in self.cloud.tpus.values() if (t.backend, t.zone) == ("compute", zone)]

    def _find_vm(self, zone, name):
        for tpu in self._in(zone):
            for rank in range(self.cloud.workers if tpu.node else 0):
                if tpu.vm_name(rank) == name:
                    return tpu, rank
        raise _not_found()

    def _find(self, path, zone, collection, name):
        found = self.cloud.parts.get(path)
        if collection in ("instances", "instanceGroupManagers"):
            tpu = self.cloud.tpus.get(("compute", zone, name))
            found = tpu if tpu and tpu.queued == (collection != "instances") else None
        if found is None:
            raise _not_found()
        return found

    def _get(self, path, query, zone, collection, name=None, verb=None):
        if name is None:
            return {"items": self._search(collection, zone, query.get("filter", ""))}
        if collection == "operations":
            return self._operation(self.operations[name])
        if verb == "getGuestAttributes":
            return self._host_keys(*self._find_vm(zone, name))
        if collection == "instances":
            tpu, _ = self._find_vm(zone, name)
            return next(vm for vm in tpu.vms() if vm["name"] == name)
        found = self._find(path, zone, collection, name)
        if verb == "listManagedInstances":
            return {"managedInstances": list(map(_as_member, found.vms()))}
        return found.body if isinstance(found, Part) else found.shown()[0]

    def _search(self, collection, zone, text):
        if collection == "operations":
            event = {"operationType": "compute.instances.preempted", "insertTime": "2027-01-15"}
            return [
                event for t in self._in(zone) if t.was_preempted and text == f"targetId={t.uid}"
            ]
        if not text.startswith("name eq "):
            return self._list(collection, zone)
        # It may lack members, but those that it has are up to date.
        vms = (vm for tpu in self._in(zone) for vm in tpu.shown()[1])
        return [vm for vm in vms if re.fullmatch(text.removeprefix("name eq "), vm["name"])]

    def _operation(self, vm):
        if vm and not (vm.machines or vm.condemned):
            return {"status": "RUNNING"}
        return {**DONE, "error": {"errors": [vm.error]}} if vm and vm.error else DONE

    def _host_keys(self, tpu, rank):
        if not tpu.machines:
            raise _not_found()
        kind, key = tpu.machines[rank].host_key.split()
        return {"queryValue": {"items": [{"key": kind, "value": key}]}}

    def _set_keys(self, body, zone, name):
        tpu, rank = self._find_vm(zone, name)
        if body["fingerprint"] != tpu.keys[rank]:
            raise error(code.FAILED_PRECONDITION, "Supplied fingerprint does not match")
        keys = list(tpu.keys)
        keys[rank] = next((i["value"] for i in body["items"] if i["key"] == "ssh-keys"), "")
        tpu.change(keys=keys)
        return DONE

    def insert(self, path, body):
        cloud, (*_, where, collection) = self.cloud, path.split("/")
        name, (shortage, lasts) = body["name"], cloud.shortage(where)
        if shortage == "denied":
            raise error(code.PERMISSION_DENIED, "Required 'compute.instances.create' permission")
        if f"{path}/{name}" in cloud.parts or ("compute", where, name) in cloud.tpus:
            raise error(code.ALREADY_EXISTS, "The resource already exists")
        if "/regions/" in path:
            cloud.referee.created_part(Part(cloud, f"{path}/{name}", body))
            return DONE
        is_vm = collection == "instances"
        tpu = LoneVm(cloud, where, body) if is_vm else Slice(cloud, where, body, self._parts(body))
        tpu.arrive(shortage, lasts)
        cloud.referee.created(tpu)
        self.operations[str(tpu.uid)] = tpu if is_vm else None
        return {"selfLink": f"{HOST}projects/{PROJECT}/zones/{where}/operations/{tpu.uid}"}

    def _parts(self, group):
        paths = group["instanceTemplate"], group["resourcePolicies"]["workloadPolicy"]
        if not all(path in self.cloud.parts for path in paths):
            raise _not_found()
        return [self.cloud.parts[path] for path in paths]

    def _delete(self, path, *address):
        found = self._find(path, *address)
        if not isinstance(found, Part):
            self.cloud.referee.deleting(found)
            found.delete()
            return DONE
        self.cloud.referee.deleting_part(found)
        is_used = any(found in tpu.parts for tpu in self.cloud.tpus.values())
        if is_used or self.cloud.clock.now() < found.in_use_until:
            raise error(code.FAILED_PRECONDITION, "The resource is already being used by a group")
        del self.cloud.parts[path]
        return DONE
