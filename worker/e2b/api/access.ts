// What one of E2B's clients is given to reach a sandbox.
import { z } from 'zod'
import { pageOf } from '../../../protocol/fields.ts'
import { idFrom } from '../../../protocol/ids.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { CreatePreview, Preview } from '../../../protocol/previews.ts'
import type { Sandbox } from '../../../protocol/sandboxes.ts'
import { unwrap } from '../../http/outcome.ts'
import { previewUrl } from '../../previews/address.ts'
import { draftPreview, EVERY_PORT } from '../../previews/previews.ts'
import { type Remoteness, RemoteSandbox } from '../../sandboxes/remote.ts'
import { noteTokenGiven, tokenMaker } from '../tokens.ts'
import { identityOf } from './views.ts'

export type Exposure = Pick<Preview, 'public' | 'preserveHost'>

/** `getHost` puts PORT-ID before it, which makes a preview's host. */
export function domainOf({ env }: Remoteness, apiUrl: string): string {
  return new URL(previewUrl(env, apiUrl, { sandboxId: 'id', port: 1 })).host.slice('1-id.'.length)
}

/** Undefined for a sandbox that E2B's clients did not make, whose ports stay closed. */
export async function exposureOf(sandbox: RemoteSandbox, apiUrl: string): Promise<Exposure | undefined> {
  const { json } = unwrap(await sandbox.stub.previews(sandbox.caller, apiUrl))
  const found = pageOf(Preview)
    .parse(JSON.parse(json))
    .items.find(({ port }) => port === EVERY_PORT)
  return found && { public: found.public, preserveHost: found.preserveHost }
}

/** With an `exposure`, it first gives every port a URL, as any sandbox of E2B's has. */
export async function grant(from: Remoteness, apiUrl: string, view: Sandbox, exposure?: Exposure): Promise<object> {
  const holder = { projectId: from.projectId, id: view.id }
  const tokenOf = await tokenMaker(from.env)
  const [envdAccessToken, token] = await Promise.all([tokenOf('access', holder), tokenOf('traffic', holder)])
  const settings = {
    ...CreatePreview.parse({ port: 1, ...exposure }),
    port: EVERY_PORT,
    requestsPerMinute: LIMITS.previewRequestsPerMinute.max,
  }
  // The same id in a repeat of the create.
  const draft = exposure && { ...draftPreview(settings, apiUrl), id: await idFrom('preview', token), token }
  await Promise.all([
    draft && new RemoteSandbox(from, view.id).call({ kind: 'preview', draft }, z.unknown()),
    noteTokenGiven(from.env, view.id),
  ])
  return { ...identityOf(view), domain: domainOf(from, apiUrl), envdAccessToken, trafficAccessToken: token }
}
