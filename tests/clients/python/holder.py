"""Holds one lock until it is killed: holder.py LIBRARY PORT NAME renewed|fixed"""

import sys
import time

import redis
import redis_lock

LEASE_SECONDS = 12

library, port, name, mode = sys.argv[1:]
client = redis.Redis(host="127.0.0.1", port=int(port), socket_timeout=None)
renewed = mode == "renewed"

if library == "python-redis-lock":
    lock = redis_lock.Lock(client, name, expire=LEASE_SECONDS, auto_renewal=renewed)
else:
    lock = client.lock(f"lock:{name}", timeout=LEASE_SECONDS)

lock.acquire()
print("held", flush=True)
while True:
    time.sleep(2)
    # redis-py leaves renewal to the application.
    if library == "redis-py" and renewed:
        lock.extend(LEASE_SECONDS, replace_ttl=True)
