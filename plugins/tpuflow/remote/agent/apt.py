"""A new VM upgrades itself in its first minutes, and a setup's `apt-get` finds the lock taken."""

from __future__ import annotations

LOCK_SECONDS = 900


def script(root: str = "") -> str:
    """Return shell text for root, which does nothing except on a Compute Engine VM with apt."""
    return f"""\
apt_settings={root}/etc/apt/apt.conf.d/99tpuflow
if [ ! -e "$apt_settings" ] && [ -d {root}/etc/apt/apt.conf.d ] &&
    [ -d {root}/run/systemd/system ] &&
    grep -qs 'Google Compute Engine' {root}/sys/class/dmi/id/product_name; then
    (umask 022 && printf '%s\\n' 'DPkg::Lock::Timeout "{LOCK_SECONDS}";' \\
        'APT::Periodic::Enable "0";' 'APT::Periodic::Unattended-Upgrade "0";' >"$apt_settings")
    # The timeout does not cover the lock of `apt-get update`, which apt-daily holds.
    timeout 10 systemctl stop apt-daily.timer apt-daily-upgrade.timer apt-daily.service
    # An upgrade that has begun ends after its current package.
    systemctl stop --no-block apt-daily-upgrade.service unattended-upgrades.service
fi
"""
