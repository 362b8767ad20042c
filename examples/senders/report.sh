#!/bin/sh
# Usage: report.sh JOB STATUS [RUN_ID [PART PARTS]]
# Needs curl 7.87, ORCHESTRATOR_URL and ORCHESTRATOR_KEY.
# The time is fixed before the first attempt, so a retry is a repeat and not a second load.
# The name goes in the query, where curl escapes it.
now=$(date -u +%Y-%m-%dT%H:%M:%SZ)
if [ "$2" = started ]; then moment=started_at; else moment=ended_at; fi
escaped() { printf %s "$1" | sed 's/[\\"]/\\&/g'; }
run="\"run_id\": \"$(escaped "$3")\", \"part\": \"$(escaped "$4")\", \"parts\": \"$(escaped "$5")\""

curl --silent --show-error --fail-with-body --max-time 30 --retry 5 --retry-connrefused \
    --header "x-api-key: $ORCHESTRATOR_KEY" --url-query "job=$1" \
    --json "{\"status\": \"$2\", \"$moment\": \"$now\", $run}" "$ORCHESTRATOR_URL/api/events"
