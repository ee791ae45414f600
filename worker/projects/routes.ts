import { CreateKey, CreateProject, NewKey, NewProject, PatchProject, Project } from '../../protocol/accounts.ts'
import { Empty, pageOf, PageQuery } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import { type App, NoBody, parameter, route } from '../http/route.ts'
import { draftKey } from '../keys/keys.ts'
import { callProject } from './operations.ts'
import { getProject, listProjects, patchProject } from './projects.ts'

export function addProjectRoutes(app: App): void {
  const all = { path: '/v1/projects', access: 'operator', query: Empty, body: NoBody } as const
  const one = { ...all, path: '/v1/projects/{project}', replies: { 200: Project } } as const

  route(
    app,
    {
      ...all,
      method: 'post',
      summary: 'Make a project and its first key',
      body: CreateProject,
      replies: { 201: NewProject },
    },
    (input) => {
      const key = draftKey({ projectId: newId('project'), actor: input.actor }, { name: 'first key', role: 'admin' })
      return callProject(input, { kind: 'createProject', project: input.body, key })
    },
  )

  route(
    app,
    { ...all, method: 'get', summary: 'List projects', query: PageQuery, replies: { 200: pageOf(Project) } },
    async (input) => Response.json(await listProjects(input.env, input.query)),
  )

  route(app, { ...one, method: 'get', summary: 'Read a project' }, async (input) =>
    Response.json(await getProject(input.env, parameter(input, 'project'))),
  )

  route(
    app,
    { ...one, method: 'patch', summary: "Change a project's name or limits", body: PatchProject },
    async (input) => Response.json(await patchProject(input.env, parameter(input, 'project'), input.body)),
  )

  route(
    app,
    {
      ...one,
      method: 'post',
      path: `${one.path}/keys`,
      summary: 'Make a key for a project',
      body: CreateKey,
      replies: { 201: NewKey },
    },
    async (input) => {
      const { id } = await getProject(input.env, parameter(input, 'project'))
      return callProject(input, { kind: 'createKey', key: draftKey({ projectId: id, actor: input.actor }, input.body) })
    },
  )
}
