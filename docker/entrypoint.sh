#!/bin/sh
# Runs a service's command, pointed at the emulator if this Compose project is an emulated one.
set -eu

# A project stays what it first was. If a run moved from the cloud to the emulator halfway, its
# teardown would find no TPU there and leave the real one running.
wanted=${WANTED_REALM:-cloud}
ln -sn "$wanted" "$REALM_FOLDER/realm" 2>/dev/null || true
realm=$(readlink "$REALM_FOLDER/realm")

if [ "$wanted" = emulator ]; then
    if [ "$realm" != emulator ]; then
        echo "This project uses the real cloud. Give the emulator one of its own:" \
            "docker compose -p tpuflow-emulator --profile emulator up" >&2
        exit 1
    fi
elif [ "$realm" = emulator ]; then
    set -a
    . "$REALM_FOLDER/emulator.env"
    set +a
    unset GOOGLE_APPLICATION_CREDENTIALS
fi

# With no key file, Google's libraries use the service account of the VM that this runs on.
[ -n "${GOOGLE_APPLICATION_CREDENTIALS:-}" ] || unset GOOGLE_APPLICATION_CREDENTIALS

if [ -n "${ADMIN_PASSWORD:-}" ]; then
    (umask 077 && printf '{"admin": "%s"}\n' "$ADMIN_PASSWORD" \
        >"$AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE")
fi
exec "$@"
