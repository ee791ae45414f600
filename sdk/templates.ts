import { LIMITS } from '../protocol/limits.ts'
import type { BuildTemplateInput, LogLine, Template, UploadedContext } from '../protocol/templates.ts'
import { CatnapError } from './errors.ts'
import { follow } from './follow.ts'
import { Resources } from './management.ts'
import { type CallOptions, segment } from './transport.ts'
import { type FileContent, Parts } from './upload.ts'

/** `context.archive` is a tar archive, compressed or not, which is uploaded first. */
export type TemplateSettings = Omit<BuildTemplateInput, 'context'> & {
  context?: BuildTemplateInput['context'] | { archive: FileContent }
}

export interface BuildOptions extends CallOptions {
  onLog?: (text: string) => void
}

export class BuildFailed extends CatnapError {
  readonly template: Template

  constructor(template: Template) {
    super('build_failed', `The build of ${template.name}:${template.version} failed. ${template.error?.message}`)
    this.template = template
  }
}

/**
 * A reference is a name, `NAME:TAG`, `NAME:VERSION` or a version's id. By a bare name, `get` gives the newest version,
 * whatever its state, and `delete` takes all versions. A delete cancels a build that is under way, and sandboxes go on
 * as they are.
 */
export class Templates extends Resources<Template, Template> {
  protected readonly path = '/v1/templates'
  protected readonly goneCode = 'template_not_found'

  /** Resolves once the new version is ready, or throws `BuildFailed`. */
  async build(settings: TemplateSettings, { onLog, ...options }: BuildOptions = {}): Promise<Template> {
    return this.wait((await this.begin(settings, options)).id, { onLog, signal: options.signal })
  }

  /** Resolves at once, with the state `building`. */
  async begin({ context: given, ...settings }: TemplateSettings, options: CallOptions = {}): Promise<Template> {
    const context = given && 'archive' in given ? { upload: await this.#upload(given.archive, options.signal) } : given
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: { ...settings, context } })
  }

  /** As `build`, for one that has begun. */
  async wait(reference: string, { onLog, signal }: Omit<BuildOptions, 'idempotencyKey'> = {}): Promise<Template> {
    const { id } = await this.get(reference, { signal })
    for await (const text of this.logs(id, { signal })) onLog?.(text)
    const template = await this.get(id, { signal })
    if (template.state !== 'ready') throw new BuildFailed(template)
    return template
  }

  /** To the end of the build, unless `follow` is false. */
  async *logs(
    reference: string,
    { follow: isFollowing = true, signal }: { follow?: boolean; signal?: AbortSignal } = {},
  ): AsyncGenerator<string> {
    const { id } = await this.get(reference, { signal })
    let offset = 0
    const request = () => ({ path: `${this.pathOf(id)}/logs`, query: { offset, follow: isFollowing }, signal })
    for await (const line of follow<LogLine>(this.transport, { request, isLast: ({ type }) => type === 'end' })) {
      if (line.type !== 'log') continue
      offset = line.offset + line.text.length
      yield line.text
    }
  }

  /** Newest first, over all pages. */
  async *versions(name: string, options?: CallOptions): AsyncGenerator<Template> {
    yield* this.transport.items<Template>({ ...options, path: `${this.pathOf(name)}/versions` })
  }

  async tag(name: string, tag: string, version: number, options?: CallOptions): Promise<Template> {
    return this.transport.json({
      ...options,
      method: 'PUT',
      path: `${this.pathOf(name)}/tags/${segment(tag)}`,
      json: { version },
    })
  }

  async untag(name: string, tag: string, options?: CallOptions): Promise<void> {
    await this.transport.delete({ ...options, path: `${this.pathOf(name)}/tags/${segment(tag)}` }, this.goneCode)
  }

  async #upload(archive: FileContent, signal: AbortSignal | undefined): Promise<string> {
    const path = '/v1/build-contexts'
    const { id } = await this.transport.json<UploadedContext>({ method: 'POST', path, signal })
    const parts = new Parts(archive, signal)
    try {
      for (let index = 0; ; index++) {
        const body = await parts.take(LIMITS.contextPartBytes)
        if (body.length === 0) return id
        if (index === LIMITS.contextParts)
          throw new CatnapError(
            'too_large',
            `A context may have ${(index * LIMITS.contextPartBytes) / 2 ** 30} GiB. Leave more out of it.`,
          )
        await this.transport.call({ method: 'PUT', path: `${path}/${id}/parts/${index}`, body, signal }, (response) =>
          response.text(),
        )
      }
    } finally {
      parts.close()
    }
  }
}
