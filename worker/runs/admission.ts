import { ApiError } from '../../protocol/errors.ts'
import type { Network } from '../../protocol/network.ts'
import type { CreateRun } from '../../protocol/runs.ts'
import { isUnbound } from '../../protocol/triggers.ts'
import type { Env } from '../env.ts'
import { requirePublic } from '../http/outbound.ts'
import { unwrap } from '../http/outcome.ts'
import { requireApart } from '../network/references.ts'
import { requireSchema } from './schema.ts'

/** What can be known to be wrong with a run is refused now, and not found out when its turn has come. */
export async function admitRun(env: Env, projectId: string, run: CreateRun, networks: Network[] = []): Promise<void> {
  const { sandbox, guardrails, webhook } = run
  const { template, checkpoint, network, secrets, source } = sandbox
  const project = env.PROJECTS.getByName(projectId)
  requireApart({ ...sandbox.env, ...run.env }, secrets)
  if (webhook) requirePublic(env, 'webhook.url', webhook.url)
  if (guardrails.outputSchema !== undefined) requireSchema('guardrails.outputSchema', guardrails.outputSchema)
  const secret = isUnbound(source?.git?.url) ? source?.git?.secret : undefined
  const named = secret ? { secrets: { ...secrets, '': secret } } : { secrets, source }
  for (const references of [{ ...named, network }, ...networks.map((each) => ({ network: each }))])
    unwrap(await project.checkReferences(projectId, references))
  if (checkpoint) unwrap(await project.checkpoint(checkpoint))
  else if (template) unwrap(await project.template(template))
  if (!guardrails.baseline) return
  const outcome = await env.RUNS.getByName(guardrails.baseline.run).keepAsBaseline(projectId)
  if (!outcome.ok) throw new ApiError(outcome.code, `guardrails.baseline.run: ${outcome.message}`)
}
