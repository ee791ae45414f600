import fs from 'node:fs'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import type { CreateMachine, Recipe } from '../../protocol/host-api.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Network } from '../../protocol/network.ts'
import type { Size } from '../../protocol/sandboxes.ts'
import type { Blob, Manifest } from '../../protocol/snapshots.ts'
import { rehearse } from '../channel/errands.ts'
import { ask } from '../channel/guest-call.ts'
import { NoResult } from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'
import type { Stream } from '../channel/stream.ts'
import { placeholderPreparation } from '../machines/preparation.ts'
import type { Hypervisor } from '../vmm/vmm.ts'
import { linkBlobs } from './blobs.ts'
import { BOOT_TIMEOUT_MS, bootGuest } from './boot.ts'
import type { BootFiles } from './guest-files.ts'
import { writeManifest } from './manifest.ts'
import { Saver } from './saver.ts'
import { SnapshotStore } from './store.ts'

/** What nearly every first command needs is read once here, and then shared by all clones. */
export const WARM_UP = '/bin/true; ls / | cat; git --version; cat /etc/hosts /etc/machine-id'
const WARM_TIMEOUT_MS = LIMITS.readySeconds.max * 1000 + BOOT_TIMEOUT_MS

/** All that two sandboxes must have in common to start from one base. */
export interface BaseSpec {
  recipe: Recipe
  size: Size
  /** Whether what the template starts may gain privileges. */
  sudo: boolean
}

function isPlain(recipe: Recipe): boolean {
  return recipe.kind === 'builtIn' && recipe.name === 'base'
}

export function baseSpecOf({ recipe, settings }: CreateMachine): BaseSpec {
  return { recipe, size: settings.size, sudo: isPlain(recipe) || settings.sudo }
}

interface WayOut {
  accept(stream: Stream): void
  close(): void
}

/** What the base of a project's own template needs of the project. */
export interface Sponsor {
  authority: string
  signal: AbortSignal
  gather(blobs: Blob[], folder: string): Promise<void>
  openNetwork(link: Link, network: Network): WayOut
}

/** Makes a store that has no memory. Its disk is freshly formatted, unless it is given. A blob that the folder lacks is linked. */
export async function createBlankStore(
  folder: string,
  size: Size,
  files: BootFiles,
  hypervisor: Hypervisor,
  { image, disk }: { image: Blob; disk: Blob[] } = { image: files.image, disk: [] },
): Promise<SnapshotStore> {
  const { kernel, initramfs } = files
  const blank = { sharedDiskLayers: 0, volumes: [], memory: null, run: 0, lastTop: 0 }
  const manifest: Manifest = {
    format: 1,
    capturedAt: new Date().toISOString(),
    isSynced: true,
    killsExecs: false,
    hardware: hypervisor.hardware,
    size,
    kernel,
    initramfs,
    image,
    disk,
    ...blank,
  }
  fs.mkdirSync(folder, { recursive: true })
  const store = new SnapshotStore(folder)
  linkBlobs(
    [kernel, initramfs, image].filter((blob) => !fs.existsSync(store.pathOf(blob))),
    files.folder,
    folder,
  )
  await writeManifest(folder, manifest)
  await store.publish(0, () => store.formatNewDisks(manifest))
  return store
}

async function startTemplate(link: Link, sudo: boolean, authority: string): Promise<void> {
  link.control({ op: 'resume', unixMs: Date.now(), staysFrozen: true })
  const preparation = { ...placeholderPreparation('template', authority), sudo }
  await ask(link, { op: 'warm', preparation }, NoResult, WARM_TIMEOUT_MS).catch((error: unknown) => {
    if (!hasCode(error, 'service_not_ready')) throw error
    throw new ApiError(error.code, `The template did not get ready: ${error.message}`)
  })
}

/** Boots a template, starts what it starts, and saves that in a new folder. A built-in one gets nothing of any project. */
export async function buildBase(
  { files, hypervisor }: { files: BootFiles; hypervisor: Hypervisor },
  { recipe, size, sudo, image }: BaseSpec & { image: Blob },
  folder: string,
  sponsor?: Sponsor,
): Promise<void> {
  const own = recipe.kind === 'built' && sponsor ? { ...recipe, sponsor } : null
  fs.mkdirSync(folder)
  await own?.sponsor.gather([image, ...own.disk], folder)
  const store = await createBlankStore(folder, size, files, hypervisor, { image, disk: own?.disk ?? [] })
  let wayOut: WayOut | undefined
  const prepare = async (link: Link): Promise<void> => {
    wayOut = own?.sponsor.openNetwork(link, own.network)
    try {
      if (!isPlain(recipe)) await startTemplate(link, sudo, own?.sponsor.authority ?? '')
      await rehearse(link, { script: WARM_UP }, BOOT_TIMEOUT_MS)
    } finally {
      wayOut?.close()
    }
    link.control({ op: 'suspend' })
    await ask(link, { op: 'sync' }, NoResult, BOOT_TIMEOUT_MS)
  }
  const onStream = (stream: Stream): void => (wayOut ? wayOut.accept(stream) : stream[Symbol.dispose]())
  const vmm = await bootGuest(store, hypervisor, { prepare, onStream, signal: sponsor?.signal })
  try {
    await new Saver(store).save(vmm, { run: 0, isSynced: true, isPrepared: false }, async () => {})
  } finally {
    await vmm.kill()
  }
  await store.publish(store.highestTop, ({ memory, ...manifest }) => ({
    ...manifest,
    sharedDiskLayers: manifest.disk.length,
    memory: memory && { ...memory, base: memory.layers[0] ?? null, layers: [] },
  }))
}
