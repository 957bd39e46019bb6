"""Azure Blob Storage, through obstore."""

import os
from functools import partial
from typing import Any

from headrace._storage.stores.carriers import obstore_stores
from headrace._storage.stores.options import Options, from_environment
from headrace._storage.stores.store import Store
from headrace._storage.stores.through_obstore import ObstoreStore
from headrace._storage.urls import shown

_FIELDS = {"accountname": "account_name", "accountkey": "account_key", "sharedaccesssignature": "sas_key"}
_FIELDS |= {"blobendpoint": "endpoint", "usedevelopmentstorage": "use_emulator"}


def azure_store(root: str, options: Options) -> Store:
    settings = dict(options.settings)
    connection_string = settings.pop("connection_string", None)
    if not connection_string and not any("account" in name for name in settings) and "@" not in root:
        has_account = "storage_account_name" in from_environment("azure_")
        connection_string = None if has_account else os.environ.get("AZURE_STORAGE_CONNECTION_STRING")
    if connection_string:
        settings = {**_settings_in(connection_string), **settings}

    everything = {**from_environment("azure_"), **settings}
    endpoints = [value for name, value in everything.items() if name.endswith("endpoint") and "msi" not in name]
    address = shown(endpoints[-1]) if endpoints else shown(root)
    return ObstoreStore(partial(obstore_stores().AzureStore.from_url, root), address, options, settings)


def _settings_in(connection_string: str) -> dict[str, Any]:
    pairs = (part.partition("=") for part in connection_string.split(";"))
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    settings = {_FIELDS[name]: value for name, value in fields.items() if name in _FIELDS}
    if not settings:
        raise ValueError("connection_string names no account, as in 'AccountName=...;AccountKey=...'.")
    if "endpointsuffix" in fields and "account_name" in settings:
        scheme = fields.get("defaultendpointsprotocol", "https")
        settings.setdefault("endpoint", f"{scheme}://{settings['account_name']}.blob.{fields['endpointsuffix']}")
    settings.setdefault("account_name", "devstoreaccount1" if "use_emulator" in settings else "unnamed")
    return settings
