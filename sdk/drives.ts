import type { Drive, DriveStatus } from '../protocol/drives.ts'
import type { DirEntry } from '../protocol/files.ts'
import { LIMITS } from '../protocol/limits.ts'
import { CatnapError } from './errors.ts'
import { type Mode, type ReadOptions, toOctal } from './files.ts'
import { Resources } from './management.ts'
import type { CallOptions, Request, Transport } from './transport.ts'
import { type FileContent, Parts } from './upload.ts'

type DriveReadOptions = Omit<ReadOptions, 'user'>

/** A drive's files, reached without a sandbox. Paths start at the drive's root. */
export class DriveFiles {
  readonly #transport: Transport
  readonly #path: string

  constructor(transport: Transport, drivePath: string) {
    this.#transport = transport
    this.#path = drivePath
  }

  #toRead(path: string, { signal, range }: DriveReadOptions): Request {
    const headers = range && { Range: `bytes=${range.first}-${range.last ?? ''}` }
    return { method: 'GET', path: `${this.#path}/files`, query: { path }, headers, signal }
  }

  read(path: string, options: DriveReadOptions = {}): Promise<Uint8Array> {
    return this.#transport.call(
      this.#toRead(path, options),
      async (response) => new Uint8Array(await response.arrayBuffer()),
    )
  }

  async readText(path: string, options?: DriveReadOptions): Promise<string> {
    return new TextDecoder('utf-8', { ignoreBOM: true }).decode(await this.read(path, options))
  }

  /** A stream that is cut off fails; it never just ends. */
  readStream(path: string, options: DriveReadOptions = {}): Promise<ReadableStream<Uint8Array>> {
    return this.#transport.stream(this.#toRead(path, options))
  }

  /** Makes the folders above it. The content goes in one request, so a larger file is written from a sandbox. */
  async write(
    path: string,
    content: FileContent,
    { mode, signal }: { mode?: Mode; signal?: AbortSignal } = {},
  ): Promise<void> {
    const parts = new Parts(content, signal)
    const body = await parts.take(LIMITS.requestBytes + 1).finally(() => parts.close())
    if (body.length > LIMITS.requestBytes)
      throw new CatnapError(
        'too_large',
        `A file of over ${LIMITS.requestBytes} bytes must be written from a sandbox that mounts the drive.`,
      )
    const request: Request = {
      method: 'PUT',
      path: `${this.#path}/files`,
      query: { path, mode: toOctal(mode) },
      body,
      signal,
    }
    await this.#transport.call(request, (response) => response.text())
  }

  /** By name. */
  list(path = '/', options?: CallOptions): Promise<DirEntry[]> {
    return this.#transport.all({ ...options, path: `${this.#path}/dir`, query: { path } })
  }

  remove(path: string, { recursive, ...options }: CallOptions & { recursive?: boolean } = {}): Promise<void> {
    return this.#transport.delete(
      { ...options, path: `${this.#path}/files`, query: { path, recursive } },
      'file_not_found',
    )
  }
}

/** Folders that many sandboxes can mount at once. Deleting one deletes all its files. */
export class Drives extends Resources<Drive, DriveStatus> {
  protected readonly path = '/v1/drives'
  protected readonly goneCode = 'drive_not_found'

  create(drive: { name: string }, options?: CallOptions): Promise<Drive> {
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: drive })
  }

  files(idOrName: string): DriveFiles {
    return new DriveFiles(this.transport, this.pathOf(idOrName))
  }
}
