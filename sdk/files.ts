import type { DirEntry, FileStatus, Found, Match, WatchLine } from '../protocol/files.ts'
import { CatnapError } from './errors.ts'
import { follow } from './follow.ts'
import type { Request, Transport } from './transport.ts'
import { type FileContent, upload } from './upload.ts'

export interface FileOptions {
  signal?: AbortSignal
  /** Whose home `~/` is, and who owns what is made. By default the template's user. */
  user?: string
}

export interface ReadOptions extends FileOptions {
  /** Both ends are included. */
  range?: { first: number; last?: number }
}

/** Permission bits: `0o755`, or `'755'`. */
export type Mode = number | string

export interface UploadOptions extends FileOptions {
  onProgress?: (sentBytes: number) => void
}

export interface ExcludeOptions extends FileOptions {
  /** Patterns of files and folders to leave out. One without a slash matches a name at any depth. */
  exclude?: string[]
}

export interface GlobOptions extends ExcludeOptions {
  /** Where to start. By default where commands do: the workspace, the template's `WORKDIR` or the home. */
  path?: string
  limit?: number
}

export interface SearchOptions extends GlobOptions {
  regex?: boolean
  ignoreCase?: boolean
  include?: string[]
}

export type FileEvent = Extract<WatchLine, { type: 'file' | 'overflow' }>

export interface Watch extends AsyncIterable<FileEvent>, AsyncDisposable {
  close(): Promise<void>
}

export function toOctal(mode: Mode | undefined): string | undefined {
  if (typeof mode === 'number' && mode > 0o777)
    throw new CatnapError(
      'invalid_request',
      `A mode is at most 0o777 as a number. Did you mean '${mode}' or 0o${mode}?`,
    )
  return typeof mode === 'number' ? mode.toString(8).padStart(3, '0') : mode
}

/** A sandbox's files. Each call wakes it if need be. */
export class Files {
  readonly #transport: Transport
  readonly #sandboxPath: string

  constructor(transport: Transport, sandboxPath: string) {
    this.#transport = transport
    this.#sandboxPath = sandboxPath
  }

  #toRead(path: string, { signal, user, range }: ReadOptions): Request {
    const headers = range && { Range: `bytes=${range.first}-${range.last ?? ''}` }
    return { ...this.#get('files', { path, user, signal }), headers }
  }

  read(path: string, options: ReadOptions = {}): Promise<Uint8Array> {
    return this.#transport.call(
      this.#toRead(path, options),
      async (response) => new Uint8Array(await response.arrayBuffer()),
    )
  }

  async readText(path: string, options: ReadOptions = {}): Promise<string> {
    return new TextDecoder('utf-8', { ignoreBOM: true }).decode(await this.read(path, options))
  }

  /** For files too large to hold in memory. A stream that is cut off fails; it never just ends. */
  readStream(path: string, options: ReadOptions = {}): Promise<ReadableStream<Uint8Array>> {
    return this.#transport.stream(this.#toRead(path, options))
  }

  /**
   * Makes the folders above it, and replaces an existing file only once all of the content has arrived.
   * Content of any size is sent in parts, and a part that fails is sent again.
   */
  async write(
    path: string,
    content: FileContent,
    { mode, ...options }: UploadOptions & { mode?: Mode } = {},
  ): Promise<void> {
    return upload(this.#transport, this.#sandboxPath, content, { ...options, path, mode: toOctal(mode) })
  }

  /** What is in a folder, as a tar archive. */
  pack(path: string, options: ExcludeOptions = {}): Promise<ReadableStream<Uint8Array>> {
    return this.#transport.stream(this.#get('tar', { ...options, path }))
  }

  /** Unpacks a tar or tar.gz archive of any size in a folder, which it makes if need be. */
  unpack(path: string, archive: FileContent, options: UploadOptions = {}): Promise<void> {
    return upload(this.#transport, this.#sandboxPath, archive, { ...options, path, tar: true })
  }

  remove(path: string, options: FileOptions & { recursive?: boolean } = {}): Promise<void> {
    return this.#transport.delete(this.#get('files', { ...options, path }), 'file_not_found')
  }

  async list(path: string, options: FileOptions = {}): Promise<DirEntry[]> {
    return (await this.#transport.json<{ items: DirEntry[] }>(this.#get('dir', { ...options, path }))).items
  }

  /** Describes a link itself, unless `follow` is set. */
  stat(path: string, options: FileOptions & { follow?: boolean } = {}): Promise<FileStatus> {
    return this.#transport.json(this.#get('files/stat', { ...options, path }))
  }

  /** Makes the folders above it too. It is no error if it exists. */
  mkdir(path: string, options: FileOptions & { mode?: Mode } = {}): Promise<FileStatus> {
    return this.#change('mkdir', { ...options, path })
  }

  move(from: string, to: string, options: FileOptions & { overwrite?: boolean } = {}): Promise<FileStatus> {
    return this.#change('move', { ...options, from, to })
  }

  chmod(path: string, mode: Mode, options: FileOptions & { recursive?: boolean } = {}): Promise<FileStatus> {
    return this.#change('chmod', { ...options, path, mode })
  }

  glob(pattern: string, options: GlobOptions = {}): Promise<Found<DirEntry>> {
    return this.#transport.json(this.#get('files/glob', { ...options, pattern }))
  }

  search(pattern: string, options: SearchOptions = {}): Promise<Found<Match>> {
    return this.#transport.json(this.#get('files/search', { ...options, pattern }))
  }

  /**
   * Resolves once the folder is watched, so every later change is seen. After an `overflow` some were not:
   * list the folder again. The events end when the folder is removed.
   */
  async watch(path: string, { signal, ...options }: ExcludeOptions & { recursive?: boolean } = {}): Promise<Watch> {
    const closing = new AbortController()
    const ended = signal ? AbortSignal.any([signal, closing.signal]) : closing.signal
    let cursor: string | undefined
    const lines = follow<WatchLine>(this.#transport, {
      request: () => this.#get('files/watch', { ...options, path, cursor, signal: ended }),
      isLast: ({ type }) => type === 'end',
    })
    const { value: first } = await lines.next()
    if (first?.type !== 'watching') throw new CatnapError('unexpected_reply', 'The watch did not begin.')
    cursor = first.cursor
    async function* events(): AsyncGenerator<FileEvent> {
      try {
        for await (const line of lines) {
          if ('cursor' in line) cursor = line.cursor
          if (line.type === 'file' || line.type === 'overflow') yield line
        }
      } catch (error) {
        if (!closing.signal.aborted) throw error
      }
    }
    const close = async (): Promise<void> => closing.abort()
    return { [Symbol.asyncIterator]: events, close, [Symbol.asyncDispose]: close }
  }

  #get(resource: string, { signal, ...query }: FileOptions & Record<string, unknown>): Request {
    return { method: 'GET', path: `${this.#sandboxPath}/${resource}`, query, signal }
  }

  #change(action: string, { signal, ...json }: FileOptions & Record<string, unknown>): Promise<FileStatus> {
    return this.#transport.json({ method: 'POST', path: `${this.#sandboxPath}/files/${action}`, json, signal })
  }
}
