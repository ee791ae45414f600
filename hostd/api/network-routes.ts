import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response'
import { ApiError } from '../../protocol/errors.ts'
import { queryInteger } from '../../protocol/fields.ts'
import {
  decodeHead,
  HEAD_HEADER,
  MachineAnswer,
  PreviewRequest,
  Recall,
  type TraceBatch,
  TracePull,
} from '../../protocol/host-network.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { parseInput } from '../../protocol/parse.ts'
import { sha256 } from '../../protocol/signing.ts'
import type { Loans } from '../egress/loans.ts'
import { forwardPort } from '../ports/forward.ts'
import { relayPreview } from '../ports/preview.ts'
import { bodyOf, type HostApp, type MachineOf } from './requests.ts'

export function addNetworkRoutes(app: HostApp, machineOf: MachineOf, loans: Loans): void {
  app.post('/sandboxes/:id/trace', async (c) => {
    const { egress, trace } = machineOf(c)
    await egress.untilReported()
    const batch: TraceBatch = { ...trace.take(bodyOf(c, TracePull).after), approvals: egress.approvals.pending }
    return c.json(batch)
  })

  app.post('/sandboxes/:id/answer', (c) => c.json(machineOf(c).egress.approvals.answer(bodyOf(c, MachineAnswer))))

  // About the whole project, so the sandbox that the path names need not be here any more.
  app.post('/sandboxes/:id/recall', (c) => {
    loans.recall(bodyOf(c, Recall).projectId)
    return c.json({})
  })

  app.on(['GET', 'POST'], '/sandboxes/:id/preview', async (c) => {
    const head = c.req.header(HEAD_HEADER) ?? ''
    // The signature covers the query, and through it the head.
    if (c.req.query('head') !== (await sha256(head))) throw new ApiError('unauthenticated', 'The head is not signed.')
    await relayPreview(machineOf(c).ports, decodeHead(PreviewRequest, head), c.env.incoming, c.env.outgoing)
    return RESPONSE_ALREADY_SENT
  })

  app.get('/sandboxes/:id/ports/:port', async (c) => {
    const port = parseInput(queryInteger(LIMITS.port), c.req.param('port'))
    await forwardPort(machineOf(c).ports, port, c.env.incoming, c.env.outgoing)
    return RESPONSE_ALREADY_SENT
  })
}
