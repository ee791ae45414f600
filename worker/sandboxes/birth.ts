// What a sandbox is made from.
import { z } from 'zod'
import type { Copy, Hook } from '../../protocol/checkpoints.ts'
import { ApiError } from '../../protocol/errors.ts'
import { Env, Labels } from '../../protocol/fields.ts'
import type { MountedDrive, MountedVolume, Recipe } from '../../protocol/host-api.ts'
import { parseInput } from '../../protocol/parse.ts'
import type { CreateSandbox, Settled, Size } from '../../protocol/sandboxes.ts'
import type { Manifest } from '../../protocol/snapshots.ts'
import { inheritedSource } from '../../protocol/source.ts'
import type { Template } from '../../protocol/templates.ts'
import { requireApart } from '../network/references.ts'

const Merged = z.object({ env: Env, labels: Labels })

export interface AttachedVolume extends MountedVolume {
  name: string
  /** Null for a private copy. */
  volumeId: string | null
}

export interface AttachedDrive extends MountedDrive {
  name: string
}

export interface Attachments {
  volumes: AttachedVolume[]
  drives: AttachedDrive[]
}

/** A sandbox as it was at one instant, with all that it takes to make another like it. It is stored, sealed. */
export interface Likeness extends Attachments {
  format: 1
  sandboxId: string
  settings: Settled
  manifest: Manifest
  /** The host that had it, and so may still have its blobs. */
  hostId: string | null
  /** A hook that had yet to run. */
  hook: Hook | null
}

export interface Birth extends Attachments {
  id: string
  projectId: string
  /** The certificate of the project's authority. */
  authority: string
  settings: Settled
  source:
    (Pick<Likeness, 'manifest' | 'hostId' | 'hook'> & { checkpoint: string | null; forkedFrom: string | null }) | null
  beginsInStandby: boolean
  /** For one that has no `source` snapshot. */
  recipe?: Recipe
  /** Whether its workspace has yet to be filled. */
  fetchesSource?: boolean
  isBuilder?: boolean
  runId?: string
}

export function sizeOf({ vcpus, memoryMiB, diskMiB }: Size): Size {
  return { vcpus, memoryMiB, diskMiB }
}

export function describeSize({ vcpus, memoryMiB, diskMiB }: Size): string {
  return `vcpus ${vcpus}, memoryMiB ${memoryMiB} and diskMiB ${diskMiB}`
}

export function requireNoShrinking(diskMiB: number, wantedMiB: number): void {
  if (wantedMiB < diskMiB)
    throw new ApiError('invalid_request', `diskMiB: a disk cannot shrink, and this one has ${diskMiB} MiB.`)
}

export function privateCopies(volumes: AttachedVolume[]): AttachedVolume[] {
  return volumes.map((volume) => ({ ...volume, volumeId: null, layers: [] }))
}

/** Fills in what a create has left open, from its checkpoint or else from its template. */
export function settle({ checkpoint: _, mounts: __, ...request }: CreateSandbox, origin: Likeness | Template): Settled {
  const likeness = 'manifest' in origin ? origin : null
  const inherited =
    'manifest' in origin
      ? origin.settings
      : {
          ...sizeOf(origin),
          template: origin.name,
          templateVersion: origin.version,
          source: null,
          region: 'default',
          services: [],
        }
  const { template, templateVersion } = inherited
  const { vcpus = inherited.vcpus, memoryMiB = inherited.memoryMiB, diskMiB = inherited.diskMiB } = request
  const { region = inherited.region, services = inherited.services } = request
  const { source = inherited.source && inheritedSource(inherited.source) } = request
  const size = { vcpus, memoryMiB, diskMiB }
  if (likeness && ![undefined, 'base', template].includes(request.template))
    throw new ApiError('invalid_request', `The checkpoint is of the template "${template}". Leave the template out.`)
  if (likeness?.manifest.memory && describeSize(size) !== describeSize(inherited)) {
    const advice = 'Leave the sizes out, or use a checkpoint that is diskOnly.'
    throw new ApiError('invalid_request', `The checkpoint's memory needs ${describeSize(inherited)}. ${advice}`)
  }
  if ('manifest' in origin || origin.kind === 'compose') requireNoShrinking(inherited.diskMiB, diskMiB)
  return {
    ...request,
    ...size,
    template,
    templateVersion,
    source,
    region,
    services,
  }
}

export function settingsOfCopy(parent: Settled, { name, env, labels, ephemeral = parent.ephemeral }: Copy): Settled {
  requireApart(env, parent.secrets)
  const merged = { env: { ...parent.env, ...env }, labels: { ...parent.labels, ...labels } }
  const deleteAt = parent.deleteAt !== null && Date.parse(parent.deleteAt) > Date.now() ? parent.deleteAt : null
  return { ...parent, ...parseInput(Merged, merged), name, ephemeral, deleteAt }
}
