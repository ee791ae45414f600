// Takes the image that a builder has made. To the host it is only bytes: no kernel but a guest's ever mounts it.
import fs from 'node:fs'
import { ApiError } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Blob } from '../../protocol/snapshots.ts'
import { saveFile } from '../api/transfers.ts'
import { scratch, scratchPath } from '../durable-files.ts'
import type { HostContext } from '../machines/context.ts'
import type { Machine } from '../machines/machine.ts'
import { blobPath, sealFile } from '../snapshots/blobs.ts'

/** A call that outlasts its request is joined by its repeat. A builder makes one image. */
const exports = new WeakMap<Machine, Promise<Blob>>()

async function take(host: HostContext, machine: Machine, path: string): Promise<Blob> {
  await using folder = scratch(host.sandboxesFolder)
  fs.mkdirSync(folder.path)
  const draft = scratchPath(folder.path)
  await saveFile(machine, { path, user: 'root' }, draft, (bytes) => {
    if (bytes > LIMITS.imageBytes)
      throw new ApiError('too_large', `The image has ${bytes} bytes, and the limit is ${LIMITS.imageBytes}.`)
    if (host.reservations.isDiskShort(bytes))
      throw new ApiError('no_capacity', "The host's disk has no room for the image.")
  })
  const image = await sealFile(draft, folder.path)
  const store = { manifest: { ...machine.store.manifest, image }, pathOf: (blob: Blob) => blobPath(folder.path, blob) }
  await machine.backup.sendImage(store)
  await host.bases.keepImage(image, folder.path)
  return image
}

/** Resolves once R2 has it. */
export function exportImage(host: HostContext, machine: Machine, path: string): Promise<Blob> {
  const work = exports.get(machine) ?? take(host, machine, path)
  exports.set(machine, work)
  // The caller gets the error, and its next try starts afresh.
  work.catch(() => exports.delete(machine))
  return work
}
