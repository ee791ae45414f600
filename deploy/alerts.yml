# Prometheus's alerting rules for catnap. The jobs are those of prometheus.yml.
groups:
  - name: catnap
    rules:
      - alert: CatnapApiDown
        expr: up{job="catnap-worker"} == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: 'The API does not answer'
          runbook: docs/monitoring.md#catnapapidown
      - alert: CatnapComponentDown
        expr: catnap_component_up == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: 'The Worker cannot use its {{ $labels.component }}'
          runbook: docs/monitoring.md#catnapcomponentdown
      - alert: CatnapNoReadyHost
        expr: catnap_fleet_ready_hosts == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: 'The region {{ $labels.region }} has no host that takes sandboxes'
          runbook: docs/monitoring.md#catnapnoreadyhost
      - alert: CatnapHostAway
        expr: sum by (host, region) (catnap_fleet_host_state{state=~"unreachable|lost"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.host }} does not renew its lease'
          runbook: docs/monitoring.md#catnaphostaway
      - alert: CatnapRegionFull
        expr: catnap_fleet_reserved_memory_bytes / catnap_fleet_memory_bytes > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Over 90% of the memory in {{ $labels.region }} is taken'
          runbook: docs/monitoring.md#catnapregionfull
      - alert: CatnapHostEmulated
        expr: catnap_fleet_host_emulated == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.host }} emulates its guests'
          runbook: docs/monitoring.md#catnaphostemulated
      - alert: CatnapDatabaseFilling
        expr: catnap_database_bytes > 8e9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'D1 has over 8 of its 10 GB'
          runbook: docs/monitoring.md#catnapdatabasefilling
      - alert: CatnapHostdDown
        expr: up{job="catnap-host"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'hostd does not answer at {{ $labels.instance }}'
          runbook: docs/monitoring.md#catnaphostddown
      - alert: CatnapHostFenced
        expr: catnap_host_lease_held == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} has no lease, so its guests are frozen'
          runbook: docs/monitoring.md#catnaphostfenced
      - alert: CatnapTunnelDown
        expr: cloudflared_tunnel_ha_connections{job="catnap-tunnel"} == 0 or up{job="catnap-tunnel"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'The tunnel at {{ $labels.instance }} is not connected'
          runbook: docs/monitoring.md#catnaptunneldown
      - alert: CatnapDiskFilling
        expr: catnap_host_free_disk_bytes / catnap_host_disk_bytes < 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has under 10% of its disk free'
          runbook: docs/monitoring.md#catnapdiskfilling
      - alert: CatnapUploadsFailing
        expr: increase(catnap_host_uploads_total{result="failed"}[5m]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} keeps failing to upload snapshots'
          runbook: docs/monitoring.md#catnapuploadsfailing
      - alert: CatnapEventsStuck
        expr: min_over_time(catnap_host_undelivered_events[5m]) > 100
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The Worker is not taking the events of {{ $labels.instance }}'
          runbook: docs/monitoring.md#catnapeventsstuck
      - alert: CatnapVmsCrashing
        expr: increase(catnap_host_vm_crashes_total[15m]) > 3
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: 'VMs keep ending on {{ $labels.instance }}'
          runbook: docs/monitoring.md#catnapvmscrashing
      - alert: CatnapWakesSlow
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(catnap_host_wake_seconds_bucket{from="frozen"}[10m]))) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Frozen sandboxes wake slowly on {{ $labels.instance }}'
          runbook: docs/monitoring.md#catnapwakesslow
      - alert: CatnapIsolationOff
        expr: catnap_host_isolation_gaps > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'Some walls around VMMs are off on {{ $labels.instance }}'
          runbook: docs/monitoring.md#catnapisolationoff
