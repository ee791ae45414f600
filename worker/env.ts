import type { BuildObject } from './builds/build-object.ts'
import type { DriveObject } from './drives/drive-object.ts'
import type { PlacementObject } from './hosts/placement-object.ts'
import type { ProjectObject } from './projects/project-object.ts'
import type { SandboxObject } from './sandboxes/sandbox-object.ts'

/** The bindings of wrangler.toml. */
export interface Env {
  DATABASE: D1Database
  BLOBS: R2Bucket
  SANDBOXES: DurableObjectNamespace<SandboxObject>
  PROJECTS: DurableObjectNamespace<ProjectObject>
  PLACEMENTS: DurableObjectNamespace<PlacementObject>
  DRIVES: DurableObjectNamespace<DriveObject>
  BUILDS: DurableObjectNamespace<BuildObject>
  /** Every other key is derived from it, so what is stored cannot be read without it. */
  MASTER_KEY: string
  OPERATOR_KEY: string
  LEASE_SECONDS: string
  QUEUE_SECONDS: string
  SWEEP_SECONDS: string
  PREVIEW_DOMAIN: string
  /** Set by fault tests alone. */
  FAULT_URL?: string
}
