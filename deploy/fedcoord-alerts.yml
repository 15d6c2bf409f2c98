# Prometheus alert rules for `fedcoord serve`. docs/fleet.md says how to load them.
groups:
  - name: fedcoord
    rules:
      - alert: FleetNotServed
        expr: >-
          (fedcoord_up == 0 unless fedcoord_standby == 1)
          or up{job="fedcoord"} == 0 or absent(up{job="fedcoord"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A coordinator or its standby is stopped, cannot be scraped, or has lost its broker.
      - alert: AllMetersOffline
        expr: >-
          fedcoord_meters_online == 0 and fedcoord_up == 1
          and ignoring(state) fedcoord_meter_states{state="offline"} > 0
        for: 3m  # A large fleet takes over a minute to return after a restart.
        labels: {severity: critical}
        annotations:
          summary: No meter is online. Check that they can reach the broker.
      - alert: MostMetersOffline
        expr: 0 < fedcoord_meters_online < ignoring(state) fedcoord_meter_states{state="offline"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than half of the enrolled meters are offline.
      - alert: TrainingFault
        expr: fedcoord_faults > 0
        labels: {severity: critical}
        annotations:
          summary: A fault on the coordinator has stopped training. `fedcoord status` names it.
      - alert: GroupStuck
        expr: fedcoord_groups_stuck > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A group of meters cannot learn. `fedcoord status` says why.
      - alert: RoundHeldUp
        expr: fedcoord_rounds_held_up > 0
        for: 3m  # Most rounds go on without a silent meter after 75 s.
        labels: {severity: warning}
        annotations:
          summary: A round waits for meters that are offline. `fedcoord status` names them.
      - alert: ModelHeldBack
        expr: fedcoord_models_held_back > 0
        for: 30m  # A later round of the same training job often passes.
        labels: {severity: warning}
        annotations:
          summary: The newest model did not pass validation. `fedcoord models` says why.
      - alert: ModelRefused
        expr: fedcoord_meters_refusing > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Meters refuse the model in use. `fedcoord meters --find refused` lists them.
      - alert: PrivacyBudgetLow
        expr: fedcoord_privacy_budget_left{home="median"} < 0.05
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Most homes have spent this year's privacy budget, so the fleet learns little until it returns.
