from gov_assets.warehouses.base import Access
from gov_assets.warehouses.kinds import kind_of


def open_warehouse(adapter, settings, folder):
    kind = kind_of(adapter)
    return kind.open and kind.open(Access(settings, folder))
