import type { LedgerObject } from './billing/ledger-object.ts'
import type { BuildObject } from './builds/build-object.ts'
import type { DriveObject } from './drives/drive-object.ts'
import type { PlacementObject } from './hosts/placement-object.ts'
import type { ProjectObject } from './projects/project-object.ts'
import type { DispatcherObject } from './runs/dispatcher-object.ts'
import type { RunObject } from './runs/run-object.ts'
import type { SandboxObject } from './sandboxes/sandbox-object.ts'
import type { SimulationObject } from './simulations/simulation-object.ts'

/** The bindings of wrangler.toml. */
export interface Env {
  DATABASE: D1Database
  BLOBS: R2Bucket
  SANDBOXES: DurableObjectNamespace<SandboxObject>
  PROJECTS: DurableObjectNamespace<ProjectObject>
  PLACEMENTS: DurableObjectNamespace<PlacementObject>
  DRIVES: DurableObjectNamespace<DriveObject>
  BUILDS: DurableObjectNamespace<BuildObject>
  DISPATCHERS: DurableObjectNamespace<DispatcherObject>
  RUNS: DurableObjectNamespace<RunObject>
  SIMULATIONS: DurableObjectNamespace<SimulationObject>
  LEDGERS: DurableObjectNamespace<LedgerObject>
  /** Every other key is derived from it, so what is stored cannot be read without it. */
  MASTER_KEY: string
  OPERATOR_KEY: string
  LEASE_SECONDS: string
  QUEUE_SECONDS: string
  SWEEP_SECONDS: string
  PREVIEW_DOMAIN: string
  /** The private ranges, with commas between them, in which a webhook's address may be. */
  OPEN_RANGES?: string
  /** Set by fault tests alone. */
  FAULT_URL?: string
}
