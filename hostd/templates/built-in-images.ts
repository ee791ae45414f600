import { spawn } from 'node:child_process'
import { addAbortListener, once } from 'node:events'
import fs from 'node:fs'
import { text } from 'node:stream/consumers'
import type { BuiltIn } from '../../protocol/built-ins.ts'
import { ApiError } from '../../protocol/errors.ts'
import { GuestFile } from '../../protocol/guest-files.ts'
import type { Blob } from '../../protocol/snapshots.ts'
import type { Log } from '../log.ts'
import { SharedWork } from '../shared-work.ts'
import { blobPath } from '../snapshots/blobs.ts'
import { type BootFiles, importFile } from '../snapshots/guest-files.ts'

/** The images of the built-in templates. All but the base's are built at their first use, from Debian's packages alone. */
export class BuiltInImages {
  readonly #files: BootFiles
  readonly #log: Log
  readonly #known = new Map<BuiltIn, Blob>()
  readonly #building = new SharedWork<Blob>()

  constructor(files: BootFiles, log: Log) {
    this.#files = files
    this.#log = log
  }

  /** Null unless it is in the host's folder of boot files. */
  find(name: BuiltIn): Blob | null {
    if (name === 'base') return this.#files.image
    const image = this.#known.get(name)
    return image && fs.existsSync(blobPath(this.#files.folder, image)) ? image : null
  }

  async get(name: BuiltIn, signal?: AbortSignal): Promise<Blob> {
    return this.find(name) ?? this.#building.join(name, () => this.#build(name, signal), signal)
  }

  async #build(name: BuiltIn, signal?: AbortSignal): Promise<Blob> {
    const startedMs = performance.now()
    const [program = '', ...args] = this.#files.templateProgram
    const child = spawn(program, [...args, name], { stdio: ['ignore', 'pipe', 'pipe'], detached: true })
    const stop = (): unknown => child.pid && child.exitCode === null && process.kill(-child.pid)
    using _listener = signal && addAbortListener(signal, stop)
    const [description, problems, [status]] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, 'close'),
    ])
    signal?.throwIfAborted()
    if (status !== 0) {
      this.#log.error(
        { template: name, output: problems.slice(-4000) },
        'the image of a built-in template was not built',
      )
      throw new ApiError('internal', `The host could not build the template "${name}". Its log has the cause.`)
    }
    const image = await importFile(GuestFile.parse(JSON.parse(description)), this.#files.folder)
    this.#known.set(name, image)
    this.#log.info(
      { template: name, ms: Math.round(performance.now() - startedMs) },
      'has the image of a built-in template',
    )
    return image
  }
}
