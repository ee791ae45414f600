import { type Command, Option } from 'commander'
import type { Service, Services, ServiceSettings } from '../../sdk/index.ts'
import { toCmd } from '../foreground.ts'
import { command, type JsonOption, print, printable, printIfJson, printList } from '../output.ts'
import { parseNumber, wholeNumber } from '../values.ts'
import { findSandbox } from './options.ts'
import { type LogOptions, printLogs, withLogOptions } from './processes.ts'

async function servicesOf(reference: string): Promise<Services> {
  return (await findSandbox(reference)).services
}

function stateOf({ ready, state }: Service): string {
  return ready ? 'ready' : state
}

function printService(options: JsonOption, service: Service): void {
  print(options, service, service.error ? `${stateOf(service)}: ${printable(service.error)}` : stateOf(service))
}

export function addServiceCommands(parent: Command): void {
  const group = parent.command('service').description('keep named processes running')

  command(group, 'set <sandbox> <name> <command...>', 'add or change a service, and start it')
    .usage('[options] <sandbox> <name> -- <command...>')
    .option('--port <n>', 'where it listens', wholeNumber(1, 65_535))
    .addOption(new Option('--restart <when>', 'by default on-failure').choices(['on-failure', 'always', 'never']))
    .option('--cwd <folder>', 'where it runs')
    .option('--user <name>', 'who runs it')
    .action(
      async (
        reference: string,
        name: string,
        words: string[],
        { json, ...settings }: JsonOption & Omit<ServiceSettings, 'cmd'>,
      ) =>
        printService({ json }, await (await servicesOf(reference)).set(name, { ...settings, cmd: toCmd(words) ?? '' })),
    )

  command(group, 'list <sandbox>', 'list services')
    .alias('ls')
    .action(async (reference: string, options: JsonOption) =>
      printList(
        options,
        await (await servicesOf(reference)).list(),
        ['NAME', 'STATE', 'PORT', 'RESTARTS', 'PROCESS', 'ERROR'],
        (service) => [service.name, stateOf(service), service.port, service.restarts, service.processId, service.error],
      ),
    )

  command(group, 'wait <sandbox> <name>', 'wait until it listens on its port')
    .option('--timeout <seconds>', 'by default 60', parseNumber)
    .action(async (reference: string, name: string, options: JsonOption & { timeout?: number }) =>
      printService(options, await (await servicesOf(reference)).wait(name, { timeoutSeconds: options.timeout })),
    )

  withLogOptions(command(group, 'logs <sandbox> <name>', 'print the output of its latest run')).action(
    async (reference: string, name: string, options: LogOptions) => {
      const sandbox = await findSandbox(reference)
      const { processId, error } = await sandbox.services.get(name)
      if (!processId) throw new Error(`The service has never run: ${printable(error ?? '')}`)
      await printLogs(await sandbox.processes.get(processId), options)
    },
  )

  command(group, 'restart <sandbox> <name>', 'restart a service').action(
    async (reference: string, name: string, options: JsonOption) =>
      printService(options, await (await servicesOf(reference)).restart(name)),
  )

  command(group, 'rm <sandbox> <name>', 'stop and remove a service').action(
    async (reference: string, name: string, options: JsonOption) => {
      await (await servicesOf(reference)).remove(name)
      printIfJson(options, { removed: name })
    },
  )
}
