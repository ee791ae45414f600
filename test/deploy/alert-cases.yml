# For each alert, series under which it fires, and like ones under which it does not. They have a sample a minute.
CatnapApiDown:
  labels: { 'job': 'catnap-worker' }
  series:
    - name: up{job="catnap-worker"}
      firing: 0+0x40
      quiet: 1+0x40
CatnapComponentDown:
  labels: { 'component': 'storage' }
  series:
    - name: catnap_component_up{component="storage"}
      firing: 0+0x40
      quiet: 1+0x40
CatnapNoReadyHost:
  labels: { 'region': 'eu' }
  series:
    - name: catnap_fleet_ready_hosts{region="eu"}
      firing: 0+0x40
      quiet: 1+0x40
CatnapHostAway:
  labels: { 'host': 'a', 'region': 'eu' }
  series:
    - name: catnap_fleet_host_state{host="a",region="eu",state="unreachable"}
      firing: 1+0x38 0+0x1
      quiet: 0+0x40
    - name: catnap_fleet_host_state{host="a",region="eu",state="lost"}
      firing: 0+0x38 1+0x1
      quiet: 0+0x40
    - name: catnap_fleet_host_state{host="a",region="eu",state="ready"}
      firing: 0+0x40
      quiet: 1+0x40
CatnapRegionFull:
  labels: { 'region': 'eu' }
  series:
    - name: catnap_fleet_reserved_memory_bytes{region="eu"}
      firing: 95+0x40
      quiet: 85+0x40
    - name: catnap_fleet_memory_bytes{region="eu"}
      firing: 100+0x40
      quiet: 100+0x40
CatnapHostEmulated:
  labels: { 'host': 'a' }
  series:
    - name: catnap_fleet_host_emulated{host="a"}
      firing: 1+0x40
      quiet: 0+0x40
CatnapDatabaseFilling:
  labels: {}
  series:
    - name: catnap_database_bytes
      firing: 8100000000+0x40
      quiet: 7900000000+0x40
CatnapHostdDown:
  labels: { 'job': 'catnap-host', 'instance': 'a' }
  series:
    - name: up{job="catnap-host",instance="a"}
      firing: 0+0x40
      quiet: 1+0x40
CatnapHostFenced:
  labels: { 'instance': 'a' }
  series:
    - name: catnap_host_lease_held{instance="a"}
      firing: 0+0x40
      quiet: 1+0x38 0+0x1
CatnapTunnelDown:
  labels: { 'job': 'catnap-tunnel', 'instance': 'a' }
  series:
    - name: cloudflared_tunnel_ha_connections{job="catnap-tunnel",instance="a"}
      firing: 0+0x40
      quiet: 4+0x40
    - name: up{job="catnap-tunnel",instance="a"}
      firing: 1+0x40
      quiet: 1+0x40
CatnapDiskFilling:
  labels: { 'instance': 'a' }
  series:
    - name: catnap_host_free_disk_bytes{instance="a"}
      firing: 9+0x40
      quiet: 11+0x40
    - name: catnap_host_disk_bytes{instance="a"}
      firing: 100+0x40
      quiet: 100+0x40
CatnapUploadsFailing:
  labels: { 'instance': 'a', 'result': 'failed' }
  series:
    - name: catnap_host_uploads_total{instance="a",result="failed"}
      firing: 0+1x40
      quiet: 0+0x37 1+0x2
    - name: catnap_host_uploads_total{instance="a",result="done"}
      firing: 0+0x40
      quiet: 0+1x40
CatnapEventsStuck:
  labels: { 'instance': 'a' }
  series:
    - name: catnap_host_undelivered_events{instance="a"}
      firing: 500+0x40
      quiet: 500+0x37 3 500 500
CatnapVmsCrashing:
  labels: { 'instance': 'a' }
  series:
    - name: catnap_host_vm_crashes_total{instance="a"}
      firing: 0+1x40
      quiet: 0+0x30 2+0x9
CatnapWakesSlow:
  labels: { 'instance': 'a' }
  series:
    - name: catnap_host_wake_seconds_bucket{instance="a",from="frozen",le="0.25"}
      firing: 0+80x40
      quiet: 0+99x40
    - name: catnap_host_wake_seconds_bucket{instance="a",from="frozen",le="0.5"}
      firing: 0+100x40
      quiet: 0+100x40
    - name: catnap_host_wake_seconds_bucket{instance="a",from="frozen",le="+Inf"}
      firing: 0+100x40
      quiet: 0+100x40
CatnapIsolationOff:
  labels: { 'instance': 'a' }
  series:
    - name: catnap_host_isolation_gaps{instance="a"}
      firing: 2+0x40
      quiet: 0+0x40
