import { setTimeout as sleep } from 'node:timers/promises'
import { type Command, InvalidArgumentError } from 'commander'
import { command, describeEvent, type JsonOption, print, printIfJson, printList } from '../output.ts'
import { parseNumber, wholeNumber } from '../values.ts'
import { findSandbox } from './options.ts'
import { policyOf, type PolicyOptions, withPolicyOptions, withRuleOptions } from './policy-options.ts'

const FOLLOW_MS = 1000

async function printTrace(
  reference: string,
  options: JsonOption & { after?: number; follow?: boolean },
): Promise<void> {
  const sandbox = await findSandbox(reference)
  for (let { after } = options; ; await sleep(FOLLOW_MS)) {
    for await (const event of sandbox.trace({ after })) {
      console.log(options.json ? JSON.stringify(event) : describeEvent(event))
      after = event.seq
    }
    if (!options.follow) return
  }
}

export function addNetworkCommands(parent: Command): void {
  const group = parent.command('network').description('decide and see what a sandbox may reach')

  command(group, 'get <sandbox>', 'print its policy').action(async (reference: string) =>
    print({ json: true }, await (await findSandbox(reference)).network.get()),
  )

  withPolicyOptions(command(group, 'set <sandbox>', 'replace its policy, without waking it')).action(
    async (reference: string, options: JsonOption & PolicyOptions) => {
      // Alone, a flag such as --record would put an open network in place of a closed one.
      const policy = (options.network ?? options.allow) && policyOf(options)
      if (!policy)
        throw new InvalidArgumentError('Give --network or --allow. To keep the present policy, use `network add`.')
      printIfJson(options, await (await findSandbox(reference)).network.set(policy))
    },
  )

  withRuleOptions(command(group, 'add <sandbox>', 'add to its policy, without waking it')).action(
    async (reference: string, options: JsonOption & PolicyOptions) => {
      const { network, info } = await findSandbox(reference)
      const policy = policyOf(options, info.network)
      if (!policy) throw new InvalidArgumentError('Give what to add, such as --allow npm.')
      printIfJson(options, await network.set(policy))
    },
  )

  command(group, 'approvals <sandbox>', 'list what ask rules are holding').action(
    async (reference: string, options: JsonOption) =>
      printList(
        options,
        await (await findSandbox(reference)).network.approvals(),
        ['ID', 'HOST', 'PORT', 'METHOD', 'PATH', 'RULE', 'EXPIRES'],
        ({ id, host, port, method, path, rule, expiresAt }) => [id, host, port, method, path, rule, expiresAt],
      ),
  )

  for (const verb of ['approve', 'deny'] as const) {
    command(group, `${verb} <sandbox> <approval>`, `${verb} what an ask rule is holding`)
      .option('--remember-seconds <n>', 'answer the same for this long, for this rule, host and port', parseNumber)
      .action(async (reference: string, id: string, { json, ...options }: JsonOption & { rememberSeconds?: number }) =>
        printIfJson({ json }, await (await findSandbox(reference)).network[verb](id, options)),
      )
  }

  command(group, 'recording <sandbox>', 'print what it has recorded, as HAR')
    .option('--clear', 'drop it instead')
    .action(async (reference: string, options: JsonOption & { clear?: boolean }) => {
      const { network } = await findSandbox(reference)
      if (options.clear) printIfJson(options, await network.clearRecording().then(() => ({ cleared: true })))
      else console.log(JSON.stringify(await network.recording()))
    })

  command(parent, 'trace <sandbox>', "print a sandbox's trace, an event a line, without waking it")
    .option('--after <seq>', 'only the events after this one', wholeNumber(0, Number.MAX_SAFE_INTEGER))
    .option('-f, --follow', 'go on with new events')
    .action(printTrace)
}
