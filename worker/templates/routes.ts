import { z } from 'zod'
import { Empty, PageQuery, pageOf, queryInteger } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { parseInput, readLimited } from '../../protocol/parse.ts'
import { BuildTemplate, LogLine, LogQuery, MoveTag, Tag, Template, UploadedContext } from '../../protocol/templates.ts'
import { unwrap } from '../http/outcome.ts'
import { type App, Bytes, type Input, linesOf, NoBody, noContent, parameter, route } from '../http/route.ts'
import { callProject, projectOf } from '../projects/operations.ts'
import { writePart } from './contexts.ts'
import { streamLog } from './log-stream.ts'

const PartNumber = z.object({ part: queryInteger({ min: 0, max: LIMITS.contextParts - 1 }) })

function referenceOf(input: Input): string {
  return parameter(input, 'template')
}

async function moveTag(input: Input, version: number | null): Promise<Template> {
  const { tag } = parseInput(z.object({ tag: Tag }), input.c.req.param())
  return unwrap(await projectOf(input).tagTemplate(referenceOf(input), tag, version))
}

export function addTemplateRoutes(app: App): void {
  const all = { method: 'get', path: '/v1/templates', access: 'viewer', query: Empty, body: NoBody } as const
  const pages = { ...all, query: PageQuery, replies: { 200: pageOf(Template) } } as const
  const one = { ...all, path: `${all.path}/{template}`, replies: { 200: Template } } as const
  const change = { ...one, access: 'developer' } as const
  const removal = { ...change, method: 'delete', replies: { 204: NoBody } } as const
  const tag = `${one.path}/tags/{tag}`

  route(
    app,
    {
      ...change,
      method: 'post',
      path: all.path,
      summary: 'Begin to build a version of a template',
      body: BuildTemplate,
      replies: { 202: Template },
    },
    (input) => callProject(input, { kind: 'buildTemplate', id: newId('template'), build: input.body }),
  )

  route(app, { ...pages, summary: "List the project's templates, each by its newest version" }, async (input) =>
    Response.json(unwrap(await projectOf(input).templates(input.query))),
  )

  route(
    app,
    { ...pages, path: `${one.path}/versions`, summary: "List a template's versions, newest first" },
    async (input) => Response.json(unwrap(await projectOf(input).templates(input.query, referenceOf(input)))),
  )

  route(app, { ...one, summary: 'Read a version; by a bare name, the newest' }, async (input) =>
    Response.json(unwrap(await projectOf(input).template(referenceOf(input)))),
  )

  route(
    app,
    {
      ...change,
      path: `${one.path}/logs`,
      summary: "Read or follow a build's log",
      query: LogQuery,
      replies: { 200: linesOf(LogLine) },
    },
    async (input) => streamLog(input, unwrap(await projectOf(input).template(referenceOf(input))).id, input.query),
  )

  route(
    app,
    { ...change, method: 'put', path: tag, summary: 'Point a tag at a version', body: MoveTag },
    async (input) => Response.json(await moveTag(input, input.body.version)),
  )

  route(app, { ...removal, path: tag, summary: 'Remove a tag' }, (input) => moveTag(input, null).then(noContent))

  route(
    app,
    { ...removal, summary: 'Delete a version, or by a bare name all of them; a build is cancelled' },
    async (input) => {
      unwrap(await projectOf(input).deleteTemplate(referenceOf(input)))
      return noContent()
    },
  )

  route(
    app,
    {
      ...change,
      method: 'post',
      path: '/v1/build-contexts',
      summary: "Begin to upload a build's context",
      body: Empty,
      replies: { 201: UploadedContext },
    },
    (input) => callProject(input, { kind: 'createContext', id: newId('context') }),
  )

  route(
    app,
    {
      ...removal,
      method: 'put',
      path: '/v1/build-contexts/{context}/parts/{part}',
      summary: 'Send a part of its tar archive',
      body: Bytes,
    },
    async (input) => {
      const [id, { part }] = [parameter(input, 'context'), parseInput(PartNumber, input.c.req.param())]
      const bytes = await readLimited(input.c.req.raw.body, LIMITS.contextPartBytes)
      unwrap(await projectOf(input).admitContextPart(id, part))
      await writePart(input.env, id, part, bytes)
      return noContent()
    },
  )
}
