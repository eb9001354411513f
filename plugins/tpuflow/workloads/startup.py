"""A startup script as a step, so that it is logged, judged, stopped and restarted like any job.

The VM starts the script by itself at each boot. The first attempt after a boot only follows that
run; later ones run the script again. Both rely on what the script's wrapper leaves on the worker.
"""

_FAMILY = r"""
set +e
folder=${TMPDIR:-/tmp}/tpuflow-startup
followed=$(cat .followed-startup 2>/dev/null)

labelled() {
    grep -ls "^Max resident set  *${followed:-none} " /proc/[0-9]*/limits |
        sed 's/limits$/status/' | xargs -r grep -ls '^State:.[^Z]' | cut -d/ -f3
}
with_descendants() {
    for pid; do
        echo "$pid"
        with_descendants $(grep -ls "^PPid:.$pid\$" /proc/[0-9]*/status | cut -d/ -f3)
    done
}
signal() {
    pids=$(with_descendants $(labelled) | sort -u)
    [ -z "$pids" ] || sudo -n sh -c 'kill "$@"' - "-$1" $pids 2>/dev/null
}
"""

_FOLLOW = r"""
if ! label=$(cat "$folder/label" 2>/dev/null); then
    echo "This TPU's startup script was not started by tpuflow, so it is taken as done."
    exit 0
fi
if [ "$label" = "$followed" ]; then
    cd /
    command=(bash -c '"$0"; exit')
    [ "$is_job" ] && [ -e "$folder/reaper.py" ] && command=(python3 -I -S "$folder/reaper.py")
    exec sudo -n -H env "TPUFLOW_RUN_ID=$TPUFLOW_RUN_ID" "TPUFLOW_ATTEMPT=$TPUFLOW_ATTEMPT" \
        "TPUFLOW_DATE=$TPUFLOW_DATE" "${command[@]}" "$folder/script"
fi

exec 3<"$folder/log/0"
pause() { sleep 0.5 & wait $!; }
stop() {
    signal TERM
    while [ "$(labelled)" ]; do cat <&3; pause; done
    cat <&3
    exit 143
}
follow_leftovers() {
    while [ ! -s "$folder/last" ] && [ "$(labelled)" ]; do cat <&3; pause; done
    cat <&3
    code=$(cat "$folder/last" 2>/dev/null || echo 0)
}
trap stop TERM
followed=$label
echo "$label" >.followed-startup
missed=0
while ((missed < 20)); do
    code=$(sed -n 's/.*"exit_code": \([0-9]*\).*/\1/p' "$folder/marker")
    cat <&3
    [ "$code" = 0 ] && [ "$is_job" ] && follow_leftovers
    [ "$code" ] && exit "$code"
    [ "$(labelled)" ] && missed=0 || ((++missed))
    pause
done
echo "The startup script is gone, and left no exit status."
exit 1
"""

#: As setup, the step ends with the script.
FOLLOW = "is_job=\n" + _FAMILY + _FOLLOW
#: As the job, it lasts as long as anything that the script started, as with `nohup train &`.
FOLLOW_JOB = "is_job=yes\n" + _FAMILY + _FOLLOW

#: Once the grace period is over.
KILL = _FAMILY + "signal KILL\nexit 0\n"
