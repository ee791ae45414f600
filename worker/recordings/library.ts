import { ApiError } from '../../protocol/errors.ts'
import type { Har, Recording } from '../../protocol/har.ts'
import { NAME_FORM } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { putBlob } from '../database/blobs.ts'
import type { Env } from '../env.ts'
import { Sealer } from '../secrecy/sealer.ts'

/** The recordings that a project's rules can replay, encrypted in R2. */
export class Library {
  readonly #env: Env
  readonly #projectId: string
  readonly #prefix: string
  readonly #sealer: Sealer

  constructor(env: Env, projectId: string) {
    this.#env = env
    this.#projectId = projectId
    this.#prefix = `projects/${projectId}/recordings_v1/`
    this.#sealer = new Sealer(env, env.PROJECTS.idFromName(projectId))
  }

  #describe({ key, size, uploaded, customMetadata }: R2Object): Recording {
    const name = key.slice(this.#prefix.length)
    return { name, entries: Number(customMetadata?.entries), bytes: size, updatedAt: uploaded.toISOString() }
  }

  async list(): Promise<Recording[]> {
    const recordings: Recording[] = []
    for (let cursor: string | undefined; ;) {
      const page = await this.#env.BLOBS.list({ prefix: this.#prefix, include: ['customMetadata'], cursor })
      recordings.push(...page.objects.map((object) => this.#describe(object)))
      if (!page.truncated) return recordings
      cursor = page.cursor
    }
  }

  async has(name: string): Promise<boolean> {
    return NAME_FORM.test(name) && (await this.#env.BLOBS.head(this.#prefix + name)) !== null
  }

  /** As JSON. */
  async read(name: string): Promise<Uint8Array> {
    const object = NAME_FORM.test(name) && (await this.#env.BLOBS.get(this.#prefix + name))
    if (!object) throw noRecording(name)
    return this.#sealer.openBytes(await object.bytes())
  }

  async put(name: string, har: Har): Promise<Recording> {
    if (!(await this.has(name)) && (await this.list()).length >= LIMITS.recordingsPerProject)
      throw new ApiError(
        'quota_exceeded',
        `The project has ${LIMITS.recordingsPerProject} recordings, which is its limit.`,
      )
    const customMetadata = { entries: String(har.log.entries.length) }
    const object = await putBlob(this.#env.BLOBS, this.#prefix + name, await this.#sealer.seal(har), { customMetadata })
    await this.#recall()
    return this.#describe(object)
  }

  async delete(name: string): Promise<void> {
    if (!(await this.has(name))) throw noRecording(name)
    await this.#env.BLOBS.delete(this.#prefix + name)
    await this.#recall()
  }

  #recall(): Promise<void> {
    return this.#env.PROJECTS.getByName(this.#projectId).recall(this.#projectId)
  }
}

export function noRecording(name: string): ApiError {
  return new ApiError('recording_not_found', `This project has no recording "${name.slice(0, 80)}".`)
}
