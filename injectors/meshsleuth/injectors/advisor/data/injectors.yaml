# Fault injectors, and the targets that each needs. docs/advisor.md describes the format.
injectors:
  # Those that campaigns run
  meshsleuth mesh:
    description: Our sidecars fail, delay or spoil chosen HTTP and gRPC calls.
    url: docs/faults.md
    faults: [error, delay, hang, reset, bandwidth, corruption]
    any: [compose, kubernetes]
    campaign:
      injector: mesh
      acts_on: http-service
      note: "mesh needs sidecars: add them with 'meshsleuth up' or 'meshsleuth attach'."
      faults:
        error: {kind: abort, status: 503}
        delay: {kind: delay, delay: 200ms}
        hang: {kind: hang}
        reset: {kind: reset}
        bandwidth: {kind: throttle, bytes_per_s: 10000}
        corruption: {kind: truncate}
  meshsleuth docker:
    description: Our campaigns stop, pause, starve or cut off a compose service's containers.
    url: docs/campaigns.md
    faults: [crash, hang, partition, cpu, memory]
    all: [compose]
    campaign:
      injector: docker
      acts_on: container
      faults:
        crash: {kind: stop}
        hang: {kind: pause}
        partition: {kind: partition}
        cpu: {kind: cpu, cpus: 0.1}
        memory: {kind: memory, megabytes: 256}
  meshsleuth kubernetes:
    description: Our campaigns delete a workload's pods, or scale it.
    url: docs/injectors.md
    faults: [crash]
    all: [kubernetes]
    campaign:
      injector: kubernetes
      acts_on: workload
      faults:
        crash: {kind: delete_pod}
  meshsleuth Java agent:
    description: Our agent makes each Java method that the workload covers throw what it declares.
    url: docs/java.md
    faults: [exception]
    all: [java]
    campaign:
      injector: mesh
      acts_on: java-service
      note: >-
        Exceptions need the agent: start the stack with 'meshsleuth up --augment SERVICE', and set
        FILTER to your own package.
      faults:
        exception: {kind: exception}
  Pumba:
    description: Kills or pauses Docker containers, and degrades their network with netem.
    url: https://github.com/alexei-led/pumba
    faults: [loss, delay, bandwidth, corruption, crash, hang]
    all: [docker]
    campaign:
      injector: pumba
      acts_on: container
      note: pumba needs Pumba installed. Without it, delete its experiments.
      faults:
        loss: {kind: loss, percent: 20}
        delay: {kind: delay, delay: 200ms}
        bandwidth: {kind: rate, rate: 100kbit}
        corruption: {kind: corrupt, percent: 10}
        crash: {kind: kill}
        hang: {kind: pause}
  AWS FIS:
    description: Amazon's managed service, which disrupts resources and API calls in an account.
    url: https://docs.aws.amazon.com/fis/latest/userguide/fis-actions-reference.html
    faults: [crash, error, delay, partition, cpu, memory, disk]
    any: [ec2, ecs, eks, rds]
    campaign:
      injector: aws-fis
      acts_on: ec2-instances
      note: >-
        aws-fis needs 'role_arn', the role that FIS takes. It reboots every instance that has a
        fault's tags. Where those hold meshsleuth=target, add that tag to the ones that it may.
      faults:
        crash: {kind: action, action: "aws:ec2:reboot-instances", resource_type: "aws:ec2:instance"}
  Istio:
    description: A rule in a VirtualService aborts or delays a share of HTTP requests.
    url: https://istio.io/latest/docs/tasks/traffic-management/fault-injection/
    faults: [error, delay]
    all: [istio]
    campaign:
      injector: istio
      acts_on: kubernetes-service
      note: istio acts on the cluster of kubectl's current context.
      faults:
        error: {kind: abort, status: 503}
        delay: {kind: delay, delay: 200ms}

  # Inside a program
  Byteman:
    description: A JVM agent whose rules make chosen methods throw, wait or return early.
    url: https://byteman.jboss.org/
    faults: [exception, delay, corruption, crash]
    all: [java]
  Byte-Monkey:
    description: A JVM agent that makes a share of method calls slow, or throw what they declare.
    url: https://github.com/mrwilson/byte-monkey
    faults: [exception, delay]
    all: [java]
  Chaos Monkey for Spring Boot:
    description: A dependency that disturbs the calls of controllers, services and repositories.
    url: https://github.com/codecentric/chaos-monkey-spring-boot
    faults: [exception, delay, crash]
    all: [spring-boot]
  FATE:
    description: A research tool that tries combinations of failures on cloud systems in Java.
    url: https://research.cs.wisc.edu/wind/Publications/fate-destini-nsdi11.html
    paper:
      title: "FATE and DESTINI: A Framework for Cloud Recovery Testing"
      url: https://www.usenix.org/conference/nsdi11/fate-and-destini-framework-cloud-recovery-testing
    faults: [crash]
    all: [java]
    any: [ec2, azure-vm, gce, openstack-vm]
  failpoint:
    description: Marks places in Go code at which tests can switch a failure on.
    url: https://github.com/pingcap/failpoint
    faults: [error]
    all: [go]
  fail-rs:
    description: Marks places in Rust code that can be told to panic or return an error.
    url: https://github.com/tikv/fail-rs
    faults: [error, crash]
    all: [rust]
  libfiu:
    description: Marks places in C code that tests can make fail.
    url: http://blitiri.com.ar/p/libfiu
    faults: [error]
    all: [c, posix]
  Simmy:
    description: The part of Polly that adds exceptions, waits and false results to .NET calls.
    url: https://www.pollydocs.org/chaos/index.html
    faults: [exception, delay, error]
    all: [dotnet]
  failure-lambda:
    description: A layer or wrapper that makes invocations of a Lambda function go wrong.
    url: https://github.com/gunnargrosch/failure-lambda
    faults: [delay, hang, exception, error, disk, dns, corruption]
    all: [aws-lambda]

  # Networks and proxies
  Toxiproxy:
    description: A TCP proxy, steered over HTTP, to put in front of a dependency.
    url: https://github.com/Shopify/toxiproxy
    faults: [delay, hang, reset, bandwidth]
    any: [linux, macos, windows, datastore]
  Envoy:
    description: The proxy's fault filter aborts, delays or throttles the requests that it matches.
    url: https://www.envoyproxy.io/docs/envoy/latest/configuration/http/http_filters/fault_filter
    faults: [error, delay, bandwidth]
    all: [envoy]
  Linkerd:
    description: A route sends a share of requests to a back end that only fails.
    url: https://linkerd.io/2/tasks/fault-injection
    faults: [error]
    all: [linkerd]
  netem:
    description: The Linux queueing discipline that degrades an interface's outgoing packets.
    url: https://man7.org/linux/man-pages/man8/tc-netem.8.html
    paper: {title: Network Emulation with NetEm}
    faults: [delay, loss, corruption, bandwidth]
    all: [linux]
  Comcast:
    description: One command that sets up a poor network with the system's own packet tools.
    url: https://github.com/tylertreat/comcast
    faults: [delay, loss, bandwidth]
    any: [linux, macos, bsd]
  clumsy:
    description: Holds back, drops or alters the packets of a Windows machine.
    url: https://github.com/jagt/clumsy
    faults: [delay, loss, corruption]
    all: [windows]
  Blockade:
    description: Starts Docker containers, then splits or degrades the network between them.
    url: https://github.com/worstcase/blockade
    faults: [partition, delay, loss]
    all: [docker]

  # Kubernetes
  Chaos Mesh:
    description: Faults for pods, their network, files and clocks, declared as custom resources.
    url: https://github.com/chaos-mesh/chaos-mesh
    faults: [crash, delay, loss, partition, dns, cpu, memory, disk, clock]
    all: [kubernetes]
  LitmusChaos:
    description: An operator with a library of experiments on pods and nodes.
    url: https://github.com/litmuschaos/litmus
    faults: [crash, error, reset, delay, loss, corruption, partition, dns, cpu, memory, disk]
    all: [kubernetes]
  Krkn:
    description: Runs failure scenarios on a cluster, then checks that it has recovered.
    url: https://github.com/krkn-chaos/krkn
    faults: [crash, cpu, memory, clock]
    all: [kubernetes]
  PowerfulSeal:
    description: Kills pods and stops nodes as a YAML policy says, and probes the services.
    url: https://github.com/powerfulseal/powerfulseal
    faults: [crash]
    all: [kubernetes]
  kube-monkey:
    description: Deletes pods of the workloads that opt in, at random times in working hours.
    url: https://github.com/asobti/kube-monkey
    faults: [crash]
    all: [kubernetes]
  chaoskube:
    description: Deletes one random pod at each interval.
    url: https://github.com/linki/chaoskube
    faults: [crash]
    all: [kubernetes]

  # Clouds
  Chaos Monkey:
    description: Ends random instances of the applications that Spinnaker deploys.
    url: https://github.com/Netflix/chaosmonkey
    faults: [crash]
    all: [spinnaker]
  Azure Chaos Studio:
    description: Microsoft's managed service, with faults for resources and, by an agent, in VMs.
    url: https://learn.microsoft.com/azure/chaos-studio
    faults: [crash, delay, loss, partition, dns, cpu, memory, disk, clock]
    all: [azure]
  os-faults:
    description: A Python library for those who run OpenStack, to break its services and nodes.
    url: https://os-faults.readthedocs.io/
    faults: [crash]
    all: [openstack]

  # Hosts
  ChaosBlade:
    description: One command line for faults in hosts, containers, pods and Java methods.
    url: https://github.com/chaosblade-io/chaosblade
    faults: [crash, delay, cpu, memory, disk]
    any: [linux, java]
  Chaosd:
    description: Chaos Mesh's tool for plain Linux hosts, which records how to undo each fault.
    url: https://github.com/chaos-mesh/chaosd
    faults: [crash, hang, delay, loss, corruption, partition, bandwidth, dns, cpu, memory, disk,
             clock, exception]
    all: [linux]
  stress-ng:
    description: Loads processors, memory and disks so that other programs run short of them.
    url: https://github.com/ColinIanKing/stress-ng
    faults: [cpu, memory, disk]
    all: [posix]
  Linux fault injection:
    description: Kernel options that make allocations and block requests fail.
    url: https://docs.kernel.org/fault-injection/fault-injection.html
    faults: [memory, disk]
    all: [linux]
  Trinity:
    description: Tests the kernel with system calls whose arguments are almost valid.
    url: https://github.com/kernelslacker/trinity
    faults: [fuzzing]
    all: [linux]

  # Storage
  Jepsen:
    description: A Clojure library that checks a distributed store's history under faults.
    url: https://github.com/jepsen-io/jepsen
    faults: [partition, crash, clock]
    all: [datastore, linux]
  CharybdeFS:
    description: A FUSE file system whose calls can be made to fail over RPC.
    url: https://github.com/scylladb/charybdefs
    faults: [disk]
    all: [linux]
  UnreliableFS:
    description: A FUSE file system that spoils the operations that a configuration file names.
    url: https://github.com/ligurio/unreliablefs
    faults: [disk]
    any: [linux, macos, bsd]
  LazyFS:
    description: A FUSE file system that forgets unsynced writes, as a power cut would.
    url: https://github.com/dsrhaslab/lazyfs
    paper:
      title: "When Amnesia Strikes: Understanding and Reproducing Data Loss Bugs with Fault Injection"
      url: https://www.vldb.org/pvldb/vol17/p3017-ramos.pdf
    faults: [disk]
    all: [linux]
