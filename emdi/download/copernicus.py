"""CAMS and ERA5, through ECMWF's own client."""

from __future__ import annotations

import logging
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from emdi.download.footprint import Area
from emdi.download.transfer import Order, Transfer, by_month
from emdi.errors import InputError, listing, require

_ADS, _CDS = "https://ads.atmosphere.copernicus.eu/api", "https://cds.climate.copernicus.eu/api"
_POLLUTANTS = {
    "pm10": "particulate_matter_10um",
    "pm2p5": "particulate_matter_2.5um",
    "no2": "nitrogen_dioxide",
    "o3": "ozone",
    "so2": "sulphur_dioxide",
    "co": "carbon_monoxide",
}
_WEATHER = {
    "2t": "2m_temperature",
    "2d": "2m_dewpoint_temperature",
    "10u": "10m_u_component_of_wind",
    "10v": "10m_v_component_of_wind",
    "sp": "surface_pressure",
    "tp": "total_precipitation",
    "blh": "boundary_layer_height",
}
_WORLD = (-180.0, -90.0, 180.0, 90.0)
# CAMS Europe keeps its analyses for three years; older days come from the validated reanalysis.
_ANALYSIS_MONTHS = 35
FIRST_POLL_S = 1.0

log = logging.getLogger("emdi")


@dataclass(frozen=True)
class Product:
    url: str
    variables: dict[str, str]
    defaults: tuple[str, ...]
    step_deg: float
    step_h: int
    first_day: str
    bounds: tuple[float, float, float, float] = _WORLD


PRODUCTS = {
    "cams-europe": Product(_ADS, _POLLUTANTS, ("pm10", "pm2p5", "no2"), 0.1, 1, "2013-01-01", (-25, 30, 45, 72)),
    "cams-global": Product(_ADS, _POLLUTANTS, ("pm10", "pm2p5", "no2"), 0.75, 3, "2003-01-01"),
    "era5": Product(_CDS, _WEATHER, ("2t", "10u", "10v"), 0.25, 1, "1940-01-01"),
}


def orders(source: str, areas: list[Area], variables: Sequence[str]) -> Iterator[Order]:
    product, today = PRODUCTS[source], np.datetime64("today")
    if unknown := [name for name in variables if name not in product.variables and "_" not in name]:
        raise InputError(
            f"{source} has no {unknown[0]}. Use {listing(product.variables)}, or the service's own long name."
        )
    names = sorted({product.variables.get(name, name) for name in variables or product.defaults})
    for area in areas:
        # One more cell all round, and on the grid: the European service snaps inward, and the others interpolate.
        low = np.maximum(
            (np.floor(np.array(area.bounds[:2]) / product.step_deg) - 1) * product.step_deg, product.bounds[:2]
        )
        high = np.minimum(
            (np.ceil(np.array(area.bounds[2:]) / product.step_deg) + 1) * product.step_deg, product.bounds[2:]
        )
        days = area.days[(area.days >= np.datetime64(product.first_day)) & (area.days <= today)]
        if np.any(low >= high):
            log.info("%s does not cover the fixes near %g, %g", source, *area.bounds[:2])
            continue
        if missed := np.setdiff1d(area.days, days).astype(str).tolist():
            log.info("%s does not cover %s", source, listing(missed, 5))
        common = {"variable": names, "area": [round(float(edge), 4) for edge in (high[1], low[0], low[1], high[0])]}
        for month in by_month(days):
            dataset, request, day_count = _request(source, month, names, today)
            values = np.prod((high - low) / product.step_deg + 1) * day_count * 24 / product.step_h * len(names)
            suffix = ".zip" if source == "cams-europe" else ".grib"
            yield Order(source, dataset, {**common, **request}, month, suffix, 4 * float(values))


def _request(source: str, days: np.ndarray, names: list[str], today: np.datetime64) -> tuple[str, dict[str, Any], int]:
    """Return the data set, the rest of the request, and how many days it brings."""
    year, month = str(days[0]).split("-")[:2]
    times = [f"{hour:02}:00" for hour in range(0, 24, PRODUCTS[source].step_h)]
    stretch, length = {"date": [f"{days[0]}/{days[-1]}"], "time": times}, int((days[-1] - days[0]).astype(int)) + 1
    if source == "era5":
        when = {"year": [year], "month": [month], "day": [str(day)[-2:] for day in days], "time": times}
        request = {"product_type": ["reanalysis"], **when, "data_format": "grib", "download_format": "unarchived"}
        return "reanalysis-era5-single-levels", request, len(days)
    if source == "cams-global":
        # Gases come by model level, and 60 is the lowest.
        level = {} if all(name.startswith("particulate") for name in names) else {"model_level": ["60"]}
        return "cams-global-reanalysis-eac4", {**stretch, **level, "data_format": "grib"}, length
    surface = {"model": ["ensemble"], "level": ["0"]}
    if (today.astype("M8[M]") - days[0].astype("M8[M]")).astype(int) <= _ANALYSIS_MONTHS:
        request = {**surface, **stretch, "type": ["analysis"], "leadtime_hour": ["0"], "data_format": "netcdf_zip"}
        return "cams-europe-air-quality-forecasts", request, length
    return (
        "cams-europe-air-quality-reanalyses",
        {**surface, "type": ["validated_reanalysis"], "year": [year], "month": [month]},
        31,
    )


class Store:
    def __init__(self, source: str, url: str | None, transfer: Transfer) -> None:
        self._url, self._transfer, self._key = (url or PRODUCTS[source].url).rstrip("/"), transfer, _key()
        datastores = require("ecmwf.datastores", "fetch")
        self._failed = datastores.processing.ProcessingFailedError
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a notice board that is out of reach; the first request says more
            # The client's own retries would go on for 17 hours.
            self._client = datastores.Client(
                self._url, self._key, timeout=transfer.timeout_s, maximum_tries=1, progress=False
            )

    def fetch(self, order: Order, target: Path) -> None:
        transfer, ticket = self._transfer, target.with_name(f".{target.name}.request")
        try:
            remote = self._resumed(ticket) or transfer.retrying(
                lambda: self._client.submit(order.dataset, order.request)
            )
            ticket.write_text(remote.request_id)
            pause_s = FIRST_POLL_S
            while not transfer.retrying(lambda: remote.results_ready):
                transfer.wait(pause_s)
                pause_s = min(pause_s * 1.5, 30)
            results = transfer.retrying(remote.get_results)
        except (transfer.requests.RequestException, self._failed) as error:
            if isinstance(error, self._failed) or getattr(error.response, "status_code", 0) in (400, 403, 404):
                ticket.unlink(missing_ok=True)
            raise InputError(self._explained(order, error).replace(self._key, "<key>")) from None
        transfer.download(results.location, target, size_bytes=results.content_length)
        ticket.unlink()

    def _resumed(self, ticket: Path) -> Any:
        """Return the request that an earlier run left in the queue, unless the service has dropped it."""
        if ticket.exists():
            with suppress(self._transfer.requests.HTTPError):
                remote = self._transfer.retrying(lambda: self._client.get_remote(ticket.read_text()))
                if remote.status in ("accepted", "running", "successful"):
                    return remote
        return None

    def _explained(self, order: Order, error: Exception) -> str:
        said = " ".join(str(error).split())[:600]
        status, site = getattr(getattr(error, "response", None), "status_code", None), self._url.removesuffix("/api")
        if re.search(r"licen[cs]e", said, re.IGNORECASE):
            link = f"{site}/datasets/{order.dataset}?tab=download#manage-licences"
            return f"Accept the licence of {order.dataset}, then run again: {link}"
        if status == 401:
            return f"The service refused the key. Copy it from {site}/profile into ~/.cdsapirc or CDSAPI_KEY."
        if re.search("too large|cost limit", said, re.IGNORECASE):
            return f"The service finds the request for {order.file_name} too large. Fetch one --variable at a time."
        return f"{order.dataset} could not be fetched: {said}"


def _key() -> str:
    """Only the key is taken from ~/.cdsapirc: its one URL cannot serve both stores."""
    key, file = os.environ.get("CDSAPI_KEY"), Path(os.environ.get("CDSAPI_RC", "~/.cdsapirc")).expanduser()
    if not key and file.exists():
        key = require("cdsapi.api", "fetch").read_config(file).get("key")
    if not key or not re.fullmatch(r"[!-~]+", key.strip()):
        raise InputError(
            "No usable Copernicus key was found. Copy yours from https://cds.climate.copernicus.eu/profile into "
            "~/.cdsapirc, as a line 'key: ...', or into CDSAPI_KEY."
        )
    return key.strip()
