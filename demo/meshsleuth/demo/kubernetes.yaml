# The stock-trading stack of compose.yaml, for Kubernetes. It fits in any namespace.
#   docker build -t meshsleuth-demo .    and make that image known to the cluster's nodes
#   kubectl apply -f kubernetes.yaml
#   kubectl get service web              shows the node port that the cluster chose
# `kubectl set env deployment --all DEMO_FAULT=...` plants a bug: see stack/bugs.py, stack/leaks.py.
#
# Several services keep their data in memory, so each has one replica.
# A pod sleeps before it stops, to go on serving until every node has stopped sending to it.
# Service links are off, since a Service named "demo" would set DEMO_PORT, which the stack reads.
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: web
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [web]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: auth}
spec:
  selector: {app: auth}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: auth}
spec:
  selector: {matchLabels: {app: auth}}
  template:
    metadata: {labels: {app: auth}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: auth
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [auth]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: trading}
spec:
  selector: {app: trading}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: trading}
spec:
  selector: {matchLabels: {app: trading}}
  template:
    metadata: {labels: {app: trading}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: trading
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [trading]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: market}
spec:
  selector: {app: market}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: market}
spec:
  selector: {matchLabels: {app: market}}
  template:
    metadata: {labels: {app: market}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: market
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [market]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: exchange}
spec:
  selector: {app: exchange}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: exchange}
spec:
  selector: {matchLabels: {app: exchange}}
  template:
    metadata: {labels: {app: exchange}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: exchange
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [exchange]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: orders}
spec:
  selector: {app: orders}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders}
spec:
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: orders
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [orders]
          env:
            - {name: DEMO_DATABASE_URL, value: "postgresql://postgres:demo@db/postgres"}
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: quotes}
spec:
  selector: {app: quotes}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: quotes}
spec:
  selector: {matchLabels: {app: quotes}}
  template:
    metadata: {labels: {app: quotes}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: quotes
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [quotes]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: compliance}
spec:
  selector: {app: compliance}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: compliance}
spec:
  selector: {matchLabels: {app: compliance}}
  template:
    metadata: {labels: {app: compliance}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: compliance
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [compliance]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: accounts}
spec:
  selector: {app: accounts}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: accounts}
spec:
  selector: {matchLabels: {app: accounts}}
  template:
    metadata: {labels: {app: accounts}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: accounts
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [accounts]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: config}
spec:
  selector: {app: config}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: config}
spec:
  selector: {matchLabels: {app: config}}
  template:
    metadata: {labels: {app: config}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      containers:
        - name: config
          image: meshsleuth-demo
          imagePullPolicy: IfNotPresent
          args: [config]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{name: postgres, port: 5432, targetPort: postgres}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 6
      # Accounts live in memory, so their orders should not outlive them in a volume.
      containers:
        - name: db
          image: postgres:17-alpine
          imagePullPolicy: IfNotPresent
          env:
            - {name: POSTGRES_PASSWORD, value: demo}
          ports: [{name: postgres, containerPort: 5432}]
          readinessProbe: {tcpSocket: {port: postgres}, periodSeconds: 2}
