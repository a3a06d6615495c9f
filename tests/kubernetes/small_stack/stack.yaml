# web calls three Services: one with another name and port than its workload, a headless one, and
# one whose selector is mistyped.
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 8000}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      securityContext: {runAsUser: 0}
      terminationGracePeriodSeconds: 3
      volumes: [{name: app, configMap: {name: app}}]
      containers:
        - name: app
          image: meshsleuth-demo
          imagePullPolicy: Never
          command: [python3, /code/app.py, "8000"]
          volumeMounts: [{name: app, mountPath: /code}]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /alive, port: http}, periodSeconds: 1}
          lifecycle: {preStop: {sleep: {seconds: 2}}}
        - {name: helper, image: meshsleuth-demo, imagePullPolicy: Never, command: [sleep, "9999"]}
---
apiVersion: v1
kind: Service
metadata: {name: quotes-api}
spec: {selector: {app: quotes}, ports: [{port: 80, targetPort: http}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: quotes}
spec:
  replicas: 3
  selector: {matchLabels: {app: quotes}}
  template:
    metadata: {labels: {app: quotes}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: quotes}}
      terminationGracePeriodSeconds: 3
      volumes: [{name: app, configMap: {name: app}}]
      containers:
        - name: app
          image: meshsleuth-demo
          imagePullPolicy: Never
          command: [python3, /code/app.py, "8000"]
          volumeMounts: [{name: app, mountPath: /code}]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /alive, port: http}, periodSeconds: 1}
          lifecycle: {preStop: {sleep: {seconds: 2}}}
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec: {selector: {app: store}, clusterIP: None, ports: [{port: 8000}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 1
  serviceName: store
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec:
      terminationGracePeriodSeconds: 3
      volumes: [{name: app, configMap: {name: app}}]
      containers:
        - name: app
          image: meshsleuth-demo
          imagePullPolicy: Never
          command: [python3, /code/app.py, "8000"]
          volumeMounts: [{name: app, mountPath: /code}]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /alive, port: http}, periodSeconds: 1}
          lifecycle: {preStop: {sleep: {seconds: 2}}}
          resources: {limits: {memory: 64Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: rates}
spec: {selector: {app: ratse}, ports: [{port: 80}]}
