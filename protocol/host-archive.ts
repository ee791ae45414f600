// What the Worker and hostd tell each other to move snapshots to and from R2.
import { z } from 'zod'
import { Path } from './fields.ts'
import { MachineStatus, SandboxId } from './host-api.ts'
import { Blob, Manifest } from './snapshots.ts'

const MAX_BLOBS = 2000

export const ObjectId = z.string().regex(/^[a-z2-7]{26}$/)

/** Where one blob is, or is to go, and the key that it is encrypted with. */
export const Grant = z.object({ sha256: z.string(), object: ObjectId, key: z.string() })
export type Grant = z.infer<typeof Grant>
export const Grants = z.object({ grants: z.array(Grant) })

export const Tenancy = z.object({ sandboxId: SandboxId, epoch: z.int() })
export type Tenancy = z.infer<typeof Tenancy>

/** Only a whole snapshot becomes the sandbox's durable one. */
export const Part = z.enum(['whole', 'disks', 'volumes', 'image'])
export type Part = z.infer<typeof Part>

/** Answered with a grant for each blob that is still missing. With none, the snapshot is durable. */
export const Commit = Tenancy.extend({
  manifest: Manifest,
  part: Part,
  uploaded: z.array(ObjectId).max(MAX_BLOBS),
  status: MachineStatus,
})
export type Commit = z.infer<typeof Commit>

/** Answered with a grant for each blob that R2 has. `damaged` names objects that failed their check. */
export const BlobRequest = Tenancy.extend({
  blobs: z.array(Blob).max(MAX_BLOBS),
  damaged: z.array(ObjectId).max(MAX_BLOBS),
})
export type BlobRequest = z.infer<typeof BlobRequest>

export const Eviction = Tenancy.extend({ reason: z.enum(['unused', 'diskFull']) })
export type Eviction = z.infer<typeof Eviction>

export function chunkPath(projectId: string, object: string, index: number): string {
  return `/internal/hosts/chunks/${projectId}/${object}/${index}`
}

/** `upload` is null for a sandbox that uploads nothing. */
export const MachineHold = z.object({
  hold: z.enum(['paused', 'stopped']),
  reason: z.string(),
  upload: Part.nullable(),
})
export type MachineHold = z.infer<typeof MachineHold>
export const MachineCapture = z.object({ part: Part })
/** Names a file of a builder, which is to be a template's image. */
export const MachineExport = z.object({ path: Path })
/** Without `keep`, what the sandbox holds is about to be replaced, and is not uploaded. */
export const MachineLeave = z.object({ keep: z.boolean(), reason: z.string() })
export type MachineLeave = z.infer<typeof MachineLeave>

export const Captured = z.object({ status: MachineStatus, manifest: Manifest.nullable() })
export type Captured = z.infer<typeof Captured>

/** `wasRunning` holds through repeats, which find the sandbox stopped already. */
export const Left = Captured.extend({ wasRunning: z.boolean() })
export type Left = z.infer<typeof Left>

const DiffSide = z.object({ manifest: Manifest, volumePaths: z.record(z.string(), z.string()) })
export type DiffSide = z.infer<typeof DiffSide>

/** Without `to`, up to now. */
export const MachineDiff = z.object({
  callId: z.string(),
  from: DiffSide,
  to: DiffSide.nullable(),
  path: Path,
  patches: z.boolean(),
  processes: z.boolean(),
})
export type MachineDiff = z.infer<typeof MachineDiff>
