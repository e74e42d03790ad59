"""Prints stillwell.json, built with Grafana's own schema so that a wrong option is an error here."""

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as kinds

SOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
SITE = 'site="$site"'
GREY, AMBER, RED = "#8e9499", "orange", "red"


def query(expression: str, legend: str = "") -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).legend_format(legend)


def words(*meanings: tuple[str, str]) -> list[kinds.ValueMapping]:
    """The text and colour of 0, 1, ...: grey for the normal, and never colour alone."""
    texts = {str(k): kinds.ValueMappingResult(text=text, color=color) for k, (text, color) in enumerate(meanings)}
    return [kinds.ValueMap(options=texts)]


def now(title: str, expression: str) -> stat.Panel:
    """An instant query, so that a silent daemon shows as no data, and not as its last value."""
    panel = stat.Panel().title(title).datasource(SOURCE).with_target(query(expression).instant()).span(4).height(4)
    grey = dashboard.FieldColor().mode(kinds.FieldColorModeId.FIXED).fixed_color(GREY)
    return panel.color_scheme(grey).graph_mode(common.BigValueGraphMode.NONE).no_value("NOT LIVE")


def trend(title: str, *queries: prometheus.Dataquery) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).datasource(SOURCE).span(12).height(8)
    panel.legend(options.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST))
    for name, each in zip("ABCD", queries, strict=False):
        panel.with_target(each.ref_id(name))
    return panel


def timeline(title: str, each: prometheus.Dataquery, normal: str, abnormal: str) -> statetimeline.Panel:
    panel = statetimeline.Panel().title(title).datasource(SOURCE).with_target(each).span(12).height(7)
    return panel.mappings(words((normal, GREY), (abnormal, RED))).no_value("None")


def choice(name: str, metric: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(name.capitalize()).datasource(SOURCE)
    return variable.query(f"label_values({metric}, {name})").refresh(kinds.VariableRefresh.ON_TIME_RANGE_CHANGED)


def build() -> dashboard.Dashboard:
    state, sensor = f'{{{SITE}, state="$state"}}', f'{{{SITE}, sensor="$sensor"}}'
    suspect = f"stillwell_sensor_suspect{{{SITE}}}"
    board = dashboard.Dashboard("Stillwell").uid("stillwell").refresh("5s").time("now-15m", "now")
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    board.with_variable(choice("site", 'up{job="stillwell"}'))
    board.with_variable(choice("state", f"stillwell_estimate{{{SITE}}}"))
    board.with_variable(choice("sensor", suspect))
    for panel in (
        now("Daemon", f"stillwell_healthy{{{SITE}}}").mappings(words(("STUCK", RED), ("live", GREY))),
        now("Estimate", f"stillwell_quality{{{SITE}}}").mappings(
            words(("good", GREY), ("DEGRADED", AMBER), ("UNAVAILABLE", RED))
        ),
        now("Alarm", f"max(stillwell_alarm_active{{{SITE}}})").mappings(words(("none", GREY), ("ACTIVE", RED))),
        now("Sensors named", f"sum({suspect})"),
        now("Chance that the kept sensors are honest", f"stillwell_kept_clean_ratio{{{SITE}}}").unit("percentunit"),
        now("Model misfit (retrain above 2)", f"stillwell_model_fit_ratio{{{SITE}}}").decimals(2),
        timeline("Alarms", query(f"stillwell_alarm_active{{{SITE}}}", "{{alarm}}"), "clear", "ACTIVE"),
        timeline("Named sensors", query(f"{suspect} == 1", "{{sensor}}"), "trusted", "INCONSISTENT"),
        trend(
            "State $state",
            query(f"stillwell_estimate{state}", "estimate"),
            query(f"stillwell_unprotected_estimate{state}", "if every sensor were trusted"),
            query(f"stillwell_estimate{state} + 2 * stillwell_estimate_sd{state}", "+2 sd"),
            query(f"stillwell_estimate{state} - 2 * stillwell_estimate_sd{state}", "-2 sd"),
        ),
        trend(
            "Sensor $sensor",
            query(f"stillwell_sensor_reading{sensor}", "measured"),
            query(f"stillwell_sensor_expected{sensor}", "expected"),
            query(f"stillwell_sensor_reading{sensor} + stillwell_sensor_bound{sensor}", "measured + bound"),
            query(f"stillwell_sensor_reading{sensor} - stillwell_sensor_bound{sensor}", "measured - bound"),
        ),
        timeline(
            "Incidents",
            query(f"max by (incident, alarm) (stillwell_incident_info{{{SITE}}})", "{{incident}} {{alarm}}"),
            "",
            "ACTIVE",
        ),
        trend(
            "Bounds: the largest lie that could be unnoticed",
            query(f"topk(10, stillwell_sensor_bound{{{SITE}}})", "{{sensor}}"),
        ),
        trend("All estimates", query(f"stillwell_estimate{{{SITE}}}", "{{state}}")),
        trend(
            "Samples and losses, each second",
            query(f"rate(stillwell_samples_total{{{SITE}}}[$__rate_interval])", "samples"),
            query(f"rate(stillwell_incomplete_samples_total{{{SITE}}}[$__rate_interval])", "incomplete"),
            query(f"sum(rate(stillwell_dropped_total{{{SITE}}}[$__rate_interval]))", "dropped"),
        ),
        timeline("All sites: alarms", query("max by (site) (stillwell_alarm_active)", "{{site}}"), "clear", "ACTIVE"),
        timeline(
            "All sites: daemons",
            query('1 - (min by (site) (stillwell_healthy) or min by (site) (up{job="stillwell"}))', "{{site}}"),
            "live",
            "NOT LIVE",
        ),
    ):
        board.with_panel(panel)
    return board


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=1).encode(build().build()))
