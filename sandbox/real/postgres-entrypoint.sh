#!/bin/sh
# Starts the PostgreSQL stand-in. It takes POSTGRES_USER, POSTGRES_PASSWORD, POSTGRES_DB and PGDATA.
set -eu
case "$1" in
    -*) set -- postgres "$@" ;;
    postgres) ;;
    *) exec "$@" ;;
esac

mkdir -p "$PGDATA"
if [ "$(id -u)" = 0 ]; then
    chown -R postgres "$PGDATA"
    exec su -p -s /bin/sh -- postgres "$0" "$@"
fi

if [ ! -s "$PGDATA/PG_VERSION" ]; then
    user=${POSTGRES_USER:-postgres}
    database=${POSTGRES_DB:-$user}
    printf '%s\n' "${POSTGRES_PASSWORD:?must be set to create the superuser}" >/dev/shm/password
    initdb --username="$user" --pwfile=/dev/shm/password --auth=trust --encoding=UTF8 --no-locale --no-sync \
        --set listen_addresses='*' --set unix_socket_directories=/dev/shm --set fsync=off
    rm /dev/shm/password
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
    if [ "$database" != postgres ]; then
        printf 'CREATE DATABASE "%s"\n' "$(printf %s "$database" | sed 's/"/""/g')" | postgres --single postgres
    fi
fi
exec "$@"
