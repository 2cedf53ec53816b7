#!/bin/sh
# Moves a running agent to the new program. Its pods keep running.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart --no-block 'k3join*.service'
fi
