"""A small Celery app that copies contacts out of a CRM.

REDIS_URL=redis://localhost:6379/0 CRM_URL=https://crm.example.com celery -A crm_sync worker
"""

import hashlib
import json
import os
from urllib.error import URLError
from urllib.request import urlopen

from celery import Celery

app = Celery(broker=os.environ["REDIS_URL"])


def fetch(path):
    with urlopen(os.environ["CRM_URL"] + path, timeout=10) as response:
        return json.load(response)


@app.task(autoretry_for=(URLError,), retry_backoff=1, retry_backoff_max=8, max_retries=5)
def sync_contact(contact_id):
    contact = fetch(f"/contacts/{contact_id}")
    company = fetch(f"/companies/{contact['company_id']}")
    pseudonym = hashlib.pbkdf2_hmac("sha256", contact["email"].encode(), b"crm-sync", 20_000)
    return {"contact": pseudonym.hex(), "company": company["name"]}
