apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
tlsCertFile: /shared/server.crt
tlsPrivateKeyFile: /shared/server.key
authentication:
  x509: {clientCAFile: /shared/ca.crt}
clusterDomain: cluster.local
clusterDNS: [10.96.0.10]
resolvConf: ""

# The node takes the machine as it is, and changes nothing of it.
protectKernelDefaults: true
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
volumePluginDir: /var/lib/volume-plugins # The default lies in /usr, which is read-only.

# The disk is the machine's, and may be nearly full. A removed image could not be fetched again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 0%, imagefs.available: 0%}
